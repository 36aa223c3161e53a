"""Reading files with errors that name them, and writing so that no half-finished result is ever seen."""

import hashlib
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pydantic import AfterValidator, BaseModel, PositiveInt, TypeAdapter, ValidationError
from pydantic_core import to_json

from ratchet.common.errors import RatchetError, closest
from ratchet.storage.strict_json import parse_json

MAX_FILE_BYTES = 512 << 20
"""The size limit of a file that is read whole. JSONL is read line by line, and may be larger."""
MAX_LINE_CHARACTERS = 32_000_000
_LONGEST_INDENT = 4096
LARGE_FILE_BYTES = 16 << 20
_VERSION = TypeAdapter(PositiveInt)
Record = TypeVar("Record")
Model = TypeVar("Model", bound=BaseModel)


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise RatchetError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise RatchetError(f"{path}, line {_undecodable_line(path)}: not UTF-8 text. Save it as UTF-8.") from error


def _undecodable_line(path: Path) -> int:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        return next((number for number, line in enumerate(file, start=1) if re.search("[\udc80-\udcff]", line)), 1)


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    with opened_text(path) as file:
        if path.stat().st_size > max_bytes:
            raise RatchetError(f"{path} is larger than the limit for such a file, {max_bytes >> 20} MiB.")
        return file.read()


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_model(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate(read_json(path))
    except ValidationError as error:
        raise RatchetError(f"{path}: {first_problem(error, model.model_fields)}.") from error


def placed_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the rows of a JSONL file or of one JSON list, each after its place as a message gives it."""
    with opened_text(path) as file:
        is_list = file.read(_LONGEST_INDENT).lstrip().startswith("[")
    return ((f"item {n}", row) for n, row in enumerate(read_json(path), start=1)) if is_list else _json_lines(path)


def read_records(path: Path, record_type: TypeAdapter[Record]) -> Iterator[Record]:
    """Yield the rows of a JSONL file or of one JSON list, and check each as it is read."""
    for place, row in placed_records(path):
        try:
            yield record_type.validate_python(row)
        except ValidationError as error:
            keys = record_type.json_schema().get("properties", ())
            raise RatchetError(f"{path}, {place}: {first_problem(error, keys)}.") from error


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    with opened_text(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), start=1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise RatchetError(f"{path}, line {number}: longer than the limit, {MAX_LINE_CHARACTERS:,} characters.")
            if line.lstrip().startswith("[") or line.strip() == "{":
                raise RatchetError(f"{path}, line {number}: JSONL has one whole object on each line.")
            if line.strip():
                yield f"line {number}", parse_json(line.rstrip("\n"), path, number)


def open_read_only(database: Path) -> sqlite3.Connection:
    """Open a database that never changes, so that any number of threads and processes can share it without locks."""
    return sqlite3.connect(f"{database.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)


def first_problem(error: ValidationError, keys: Iterable[str] = ()) -> str:
    """Word the most telling problem, with no full stop. A newer version comes first. `keys` are the record's fields."""
    problem = min(error.errors(), key=lambda one: (one["loc"][-1:] != ("version",), one["type"] != "extra_forbidden"))
    where, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        return f"there is no key {where}" + "".join(f" (did you mean {key}?)" for key in closest(where, keys))
    if problem["type"] == "missing" and isinstance(problem["input"], dict):
        others = set(map(str, problem["input"])) - set(keys)
        return f"{where} is missing" + "".join(f" (is {key} meant to be it?)" for key in closest(where, others))
    return ": ".join(filter(None, [where, cause]))


def _version_problem(version: object, supported: int) -> str | None:
    try:
        number = _VERSION.validate_python(version)
    except ValidationError:
        return f'needs a format version, as in "version": {supported}'
    if number > supported:
        return f"has format version {number}, and this Ratchet reads up to {supported}. Upgrade Ratchet"
    return None


def check_version(record: object, supported: int, path: Path) -> None:
    if problem := _version_problem(record.get("version") if isinstance(record, dict) else None, supported):
        raise RatchetError(f"{path} {problem}.")


def up_to(supported: int) -> AfterValidator:
    """Make a validator that refuses a newer format version, as in `version: Annotated[int, up_to(1)]`."""

    def check(version: int) -> int:
        if problem := _version_problem(version, supported):
            raise ValueError(f"it {problem}")
        return version

    return AfterValidator(check)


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


def content_digest(root: Path, pattern: str = "*") -> str:
    """Hash a file, or the names and bytes of a folder's files. Where it lies makes no difference."""
    digest = hashlib.sha256()
    for path in [root] if root.is_file() else sorted(one for one in _files_in(root) if one.match(pattern)):
        digest.update(path.relative_to(root).as_posix().encode())
        digest.update(file_digest(path))
    return digest.hexdigest()


def file_digest(path: Path) -> bytes:
    status = path.stat()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _remembered_digest(path, stamp) if status.st_size > LARGE_FILE_BYTES else _sha256(path)


def _files_in(folder: Path, above: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a folder's files. Unlike `rglob`, it follows links to folders, unless they lead in a circle."""
    # Python writes its bytecode beside any module that it imports.
    if folder.is_dir() and folder.name != "__pycache__" and (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            yield from [path] if path.is_file() else _files_in(path, [*above, real])


def _sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@cache
def _remembered_digest(path: Path, stamp: object) -> bytes:
    """Hash a large file once for each `stamp`. A model's weights take many seconds, and are asked for at every step."""
    return _sha256(path)
