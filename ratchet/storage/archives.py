"""Unpacks zip, tar and gzip files: plain files and folders only, inside one folder, and within limits."""

import gzip
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from ratchet.common.errors import RatchetError

MAX_MEMBERS = 1_000_000
MAX_DEPTH = 50
MAX_GROWTH = 500
"""How many times its own size an archive may unpack to, where that is over `ALWAYS_ALLOWED_BYTES`."""
ALWAYS_ALLOWED_BYTES = 1 << 30
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_CHUNK_BYTES = 1 << 20
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, FileExistsError)
# zipfile raises these for a password, and for a compression method that it lacks.
_UNSUPPORTED = (RuntimeError, NotImplementedError)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    is_plain: bool
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES)


def unpack(archive: Path, folder: Path) -> None:
    """Each member is checked by its header, before any of it is written."""
    room = _unpacked_size_limit(archive)
    members = _zip_members if archive.suffix.lower() in (".zip", ".whl") else _tar_members
    with _naming_damage(archive):
        for number, member in enumerate(members(archive), start=1):
            # Some Windows programs write backslashes.
            name, room = PurePosixPath(member.name.replace("\\", "/")), room - member.size
            if name.is_absolute() or ".." in name.parts:
                raise RatchetError(f"{archive}: its member {member.name!r} would land outside its folder.")
            if problem := _broken_limit(member, number, len(name.parts), room):
                raise RatchetError(f"{archive} {problem}. If you trust it, unpack it yourself and name the folder.")
            # macOS adds a ._NAME beside each file, which would be taken for data.
            if not (member.name.endswith(("/", "\\")) or name.name.startswith("._")):
                _write(member, folder / name)


def is_packed(path: Path) -> bool:
    """A tar is known by its content, since wiki-18 is published as a tar that is named like the JSONL inside it."""
    with _naming_damage(path):
        return is_archive(path) or path.suffix.lower() == ".gz" or tarfile.is_tarfile(path)


def unpack_file(packed: Path, destination: Path) -> None:
    """Write the one file that a gzip file or an archive holds."""
    with _naming_damage(packed), tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        if not (is_archive(packed) or tarfile.is_tarfile(packed)):
            _gunzip(packed, destination)
            return
        unpack(packed, Path(scratch))
        files = [path for path in Path(scratch).rglob("*") if path.is_file()]
        if len(files) != 1:
            raise RatchetError(f"{packed} is an archive of {len(files)} files, and one was expected. Unpack it first.")
        files[0].replace(destination)


def _gunzip(packed: Path, destination: Path) -> None:
    room = _unpacked_size_limit(packed)
    with gzip.open(packed) as source, destination.open("wb") as file:
        while chunk := source.read(_CHUNK_BYTES):
            if (room := room - len(chunk)) < 0:
                raise RatchetError(f"{packed} would unpack to more than {MAX_GROWTH} times its size. Unpack it first.")
            file.write(chunk)


def _unpacked_size_limit(archive: Path) -> int:
    return max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * archive.stat().st_size)


@contextmanager
def _naming_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise RatchetError(f"{archive} is damaged or incomplete: {error}.") from error
    except _UNSUPPORTED as error:
        raise RatchetError(f"{archive} cannot be unpacked: {error}.") from error
    except OSError as error:
        # gzip and bz2 report damage as an OSError with no errno. One with an errno comes from the disk.
        if error.errno:
            raise
        raise RatchetError(f"{archive} is damaged or incomplete: {error}.") from error


def _broken_limit(member: _Member, number: int, depth: int, room: int) -> str | None:
    if not member.is_plain:
        return f"holds a link or a device, {member.name!r}"
    if number > MAX_MEMBERS:
        return f"has more than {MAX_MEMBERS:,} members"
    if depth > MAX_DEPTH:
        return f"nests folders more than {MAX_DEPTH} deep"
    return f"would unpack to more than {MAX_GROWTH} times its size" if room < 0 else None


def _write(member: _Member, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    source = member.open()
    assert source
    with source, path.open("wb") as file:
        shutil.copyfileobj(source, file)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            yield _Member(info.filename, info.file_size, not is_link, partial(opened.open, info))


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        for info in opened:
            name = f"{info.name}/" if info.isdir() else info.name
            yield _Member(name, info.size, info.isfile() or info.isdir(), partial(opened.extractfile, info))
