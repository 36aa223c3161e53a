"""Lists the digests of a folder's files, and checks the folder against such a list, on several threads."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from ratchet.storage.files import content_digest

PIECE_BYTES = 64 << 20
_BLOCK_BYTES = 1 << 20
_THREADS = min(os.cpu_count() or 1, 16)


class Pieces(BaseModel):
    """The digests of a large file's consecutive pieces. A digest of the whole could use only one thread."""

    piece_bytes: PositiveInt
    digests: list[str]


class Digests(BaseModel):
    files: dict[str, str]
    large_files: dict[str, Pieces] = {}


def digests_of(folder: Path) -> Digests:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    return _hashed(folder, {name: PIECE_BYTES if size > PIECE_BYTES else None for name, size in sizes.items()})


def first_difference(folder: Path, listed: Digests) -> str | None:
    """Say which listed file is missing or has changed, if any."""
    cuts = dict.fromkeys(listed.files) | {name: one.piece_bytes for name, one in listed.large_files.items()}
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if missing := [name for name in cuts if name not in present]:
        return f"{missing[0]} is missing"
    found = _hashed(folder, cuts)
    expected, actual = ({**one.files, **one.large_files} for one in (listed, found))
    return next((f"{name} has changed" for name in cuts if actual[name] != expected[name]), None)


def _hashed(folder: Path, cuts: Mapping[str, int | None]) -> Digests:
    """`cuts` has the size of each file's pieces, or None for a file that is hashed whole."""
    with _threads() as threads:
        whole = {name: threads.submit(content_digest, folder / name) for name, size in cuts.items() if not size}
        pieces = {
            (name, size): threads.map(
                partial(_piece_digest, folder / name, size), range(0, (folder / name).stat().st_size, size)
            )
            for name, size in cuts.items()
            if size
        }
        return Digests(
            files={name: digest.result() for name, digest in whole.items()},
            large_files={name: Pieces(piece_bytes=size, digests=list(one)) for (name, size), one in pieces.items()},
        )


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(_THREADS, "digest")
    try:
        yield threads
    finally:
        # Ctrl-C need not wait for the pieces that have not been started.
        threads.shutdown(cancel_futures=True)


def _piece_digest(path: Path, size: int, start: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        while size and (block := file.read(min(size, _BLOCK_BYTES))):
            digest.update(block)
            size -= len(block)
    return digest.hexdigest()
