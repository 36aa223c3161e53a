"""Reading files with errors that name them, and writing so that no half-finished result is ever seen."""

import hashlib
import json
import lzma
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from ratchet.errors import RatchetError

Record = TypeVar("Record")


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise RatchetError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise RatchetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    with opened_text(path) as file:
        return file.read()


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise RatchetError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error


def read_records(path: Path, record_type: TypeAdapter[Record]) -> Iterator[Record]:
    """The rows of a JSONL file, checked one at a time."""
    with opened_text(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                try:
                    yield record_type.validate_json(line)
                except ValidationError as error:
                    problem = re.sub(r"at line \d+ column", "at column", first_problem(error))
                    raise RatchetError(f"{path}, line {number}: {problem}.") from error


def open_read_only(database: Path) -> sqlite3.Connection:
    """For a database that never changes, which any number of threads and processes can then share without locks."""
    return sqlite3.connect(f"{database.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))


def check_version(record: dict[str, Any], supported: int, path: Path) -> None:
    if record["version"] > supported:
        raise RatchetError(
            f"{path} has format version {record['version']}, and this Ratchet reads up to {supported}. Upgrade Ratchet."
        )


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a path whose file takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.partial")
    yield unfinished
    unfinished.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing_file(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, to_json(value, indent=1).decode() + "\n")


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    write_text(path, "".join(to_json(row).decode() + "\n" for row in rows))


@contextmanager
def replacing_folder(destination: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `destination` only if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}.", dir=destination.parent) as scratch:
        fresh = Path(scratch, "new")
        fresh.mkdir()
        yield fresh
        if destination.exists():
            destination.rename(Path(scratch, "old"))
        fresh.rename(destination)


def copy_folder(source: Path, destination: Path) -> None:
    with replacing_folder(destination) as fresh:
        shutil.copytree(source, fresh, dirs_exist_ok=True)


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.endswith((".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2"))


def unpack(archive: Path, folder: Path) -> None:
    try:
        shutil.unpack_archive(archive, folder, filter=None if archive.suffix == ".zip" else "data")
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, EOFError) as error:
        raise RatchetError(f"{archive} is damaged or incomplete: {error}.") from error


def content_digest(root: Path, pattern: str = "*") -> str:
    """A hash of a file, or of the names and bytes of a folder's files. Where it lies makes no difference."""
    digest = hashlib.sha256()
    for path in [root] if root.is_file() else sorted(root.rglob(pattern)):
        if path.is_file():
            with path.open("rb") as file:
                digest.update(path.relative_to(root).as_posix().encode())
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
