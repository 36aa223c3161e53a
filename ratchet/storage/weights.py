"""Lets the copies of a result share one file of weights, by hard links, without a silent change to any of them.

Only weights are shared, so an edit to a model's other files stays in its own folder. A shared file is read-only. That
does not stop root, so a result's result.json lists the digests of its weights, and whoever uses them checks that list.
"""

import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.storage.files import LARGE_FILE_BYTES, file_digest, replacing_folder

RESULT_FILE = "result.json"
"""The record in a result's folder. Its version covers the folder's layout and any model in it."""
WEIGHTS_FIELD, WEIGHTS_SUFFIX = "weights", ".safetensors"
_NANOSECONDS = 10**9
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def seal_weights(result: Path, neighbours: Sequence[Path] = ()) -> dict[str, str]:
    """Return the digest of each file of weights, and share those that a result within `neighbours` has already."""
    digests = {file: file_digest(file).hex() for file in _weights_in(result)}
    for file, digest in digests.items():
        _protect(file, digest)
        _replace_by_twin(file, digest, neighbours)
    return {file.relative_to(result).as_posix(): digest for file, digest in digests.items()}


def share_result(result: Path, destination: Path, neighbours: Sequence[Path], leaving_out: Iterable[str] = ()) -> None:
    """Copy a result, with links for its weights where a result within `neighbours` has them on the same file system.

    No other file is linked to, since it may be DVC's or another workspace's. Weights that the result does not list
    are copied too, since no change to them would show. The copy appears whole or not at all.
    """
    require_unchanged(result)
    listed, is_neighbour = _listed(result), any(map(result.is_relative_to, neighbours))

    def place(source: str, copy: str) -> None:
        digest, own = listed.get(Path(source)), [Path(source)] if is_neighbour else []
        if not (digest and _link(chain(own, _twins(digest, neighbours)), Path(copy), digest)):
            shutil.copy2(source, copy)

    with replacing_folder(destination) as fresh:
        ignore = shutil.ignore_patterns(*leaving_out)
        shutil.copytree(result, fresh, ignore=ignore, copy_function=place, dirs_exist_ok=True)


def mend_weights(result: Path, neighbours: Sequence[Path]) -> None:
    """Put back each changed file of weights whose original a result within `neighbours` has."""
    for file, digest in _listed(result).items():
        if not _is_unchanged(file, digest):
            _replace_by_twin(file, digest, neighbours)


def changed_weights(result: Path, within: Path | None = None) -> Path | None:
    """Give a file of weights, if any, that is not the one that the result was made with."""
    listed = ((file, digest) for file, digest in _listed(result).items() if file.is_relative_to(within or result))
    return next((file for file, digest in listed if not _is_unchanged(file, digest)), None)


def require_unchanged(result: Path, within: Path | None = None) -> None:
    if file := changed_weights(result, within):
        others = " It is one file with the other copies of these weights, which have changed with it."
        raise RatchetError(
            f"{file} is not the file that was trained: something has written to it."
            f"{others if file.stat().st_nlink > 1 else ''} Put the original back, or delete {result} and give its "
            "run's command again. To work with the changed weights, copy their folder elsewhere and name the copy."
        )


def require_unchanged_model(model: Path) -> None:
    """Check a model's folder if it is part of a result, as model/ and stages/NAME/ are."""
    if model.is_dir():
        for result in model.resolve().parents[:2]:
            require_unchanged(result, model.resolve())


def _weights_in(result: Path) -> list[Path]:
    return sorted(result.rglob(f"*{WEIGHTS_SUFFIX}"))


def _listed(result: Path) -> dict[Path, str]:
    """The record may be a stranger's, so its names only pick among the files that are there."""
    try:
        digests = dict(json.loads((result / RESULT_FILE).read_bytes())[WEIGHTS_FIELD])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    names = {file: file.relative_to(result).as_posix() for file in _weights_in(result)}
    return {file: str(digests[name]) for file, name in names.items() if name in digests}


def _twins(digest: str, neighbours: Sequence[Path]) -> Iterator[Path]:
    for folder in neighbours:
        # A run's stages lie two levels down, and those of a sweep's trials four. Hidden folders are unfinished.
        for depth in range(1, 5):
            for record in folder.glob(f"{'[!.]*/' * depth}{RESULT_FILE}"):
                yield from (file for file, own in _listed(record.parent).items() if own == digest)


def _replace_by_twin(file: Path, digest: str, neighbours: Sequence[Path]) -> None:
    link = file.with_name(f".{file.name}.shared")
    if _link(_twins(digest, neighbours), link, digest):
        link.replace(file)
    # A rename does nothing where both names are one file already.
    link.unlink(missing_ok=True)


def _link(sources: Iterable[Path], link: Path, digest: str) -> bool:
    for source in sources:
        with suppress(OSError):
            can_link = not source.is_symlink() and source.stat().st_dev == link.parent.stat().st_dev
            if can_link and _is_unchanged(source, digest):
                _protect(source, digest)
                os.link(source, link)
                return True
    return False


def _protect(file: Path, digest: str) -> None:
    """Some file systems keep neither modes nor times. The digests guard the weights there too."""
    status = file.stat()
    marked = status.st_mtime_ns // _NANOSECONDS * _NANOSECONDS + _mark(digest, status.st_size)
    with suppress(OSError):
        if status.st_mode & _WRITABLE:
            file.chmod(stat.S_IMODE(status.st_mode) & ~_WRITABLE)
        if status.st_mtime_ns != marked:
            os.utime(file, ns=(status.st_atime_ns, marked))


def _is_unchanged(file: Path, digest: str) -> bool:
    status = file.stat()
    is_marked = status.st_size > LARGE_FILE_BYTES and status.st_mtime_ns % _NANOSECONDS == _mark(digest, status.st_size)
    return is_marked or file_digest(file).hex() == digest


def _mark(digest: str, size: int) -> int:
    """Give the nanoseconds that a checked file has in its time of modification.

    Any write replaces that time, so a large file that still has its mark is not read again by every process.
    """
    return (int.from_bytes(digest.encode()) + size) % (_NANOSECONDS - 63) + 1
