"""The modules and files that the source of a user's environment names, whether or not it has used them yet."""

import ast
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.storage.files import content_digest

_DATA_FILE = re.compile(r"\.(?!(?:py|ya?ml|md|log)$)\w{1,12}$")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_RATCHET = Path(__file__).parents[1]
_RATCHET_FOLDERS = [(_RATCHET / name).resolve() for name in ("", "flows", "tasks", "models")]


def is_ratchet_module(name: str) -> bool:
    """Tell Ratchet's code from a user's. A flag on a class would not do, since a user's subclass would inherit it."""
    return name.partition(".")[0] == "ratchet"


def imported(target: str, what: str) -> Any:
    """Import `module:name`. `what` says what it is meant to be, for a message."""
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise RatchetError(f"Cannot import the {what} {target}: {error}.") from error
    except SystemExit as error:
        raise RatchetError(f"Cannot import the {what} {target}: it called sys.exit({error.code!r}).") from error


def own_function(reference: str) -> Callable[..., Any]:
    if not re.fullmatch(r"[\w.]+:[\w.]+", reference):
        raise RatchetError(f"{reference!r} must name a function as module:function, such as desk:lookup for desk.py.")
    function: Callable[..., Any] = imported(reference, "function")
    if not callable(function) or isinstance(function, type):
        raise RatchetError(f"{reference} is not a function.")
    return function


def require_arguments(reference: str, first: str, second: str, *named: str) -> None:
    try:
        inspect.signature(own_function(reference)).bind(None, None, **dict.fromkeys(named))
    except (TypeError, ValueError) as error:
        raise RatchetError(f"{reference} must take the arguments ({', '.join((first, second, *named))}).") from error


@cache
def source_of(file: str | Path) -> Path | None:
    """Return a user's file itself, an installed file's whole package, or None for a file of Python or Ratchet."""
    # Code with no file has a name such as <string>.
    if str(file).startswith("<") or any(map((path := Path(file).resolve()).is_relative_to, _RATCHET_FOLDERS)):
        return None
    if package := next((one for one in (path, *path.parents) if is_installed(one)), None):
        return package
    return None if path.is_relative_to(_STANDARD_LIBRARY) else path


def is_installed(source: Path) -> bool:
    return source.parent.name in _PACKAGE_FOLDERS


def module_file(name: str) -> Path | None:
    """Return the file from which a module is or would be loaded. Nothing is imported to find out."""
    if isinstance(file := getattr(sys.modules.get(name), "__file__", None), str):
        return Path(file)
    top_level, *within = name.split(".")
    with suppress(ImportError, ValueError):
        if spec := find_spec(top_level):
            folders = spec.submodule_search_locations or ()
            in_folders = (file for folder in folders for file in _module_files(Path(folder, *within)))
            return Path(spec.origin) if spec.origin and spec.has_location and not within else next(in_folders, None)
    return None


def _module_files(stem: Path) -> Iterator[Path]:
    return filter(Path.is_file, (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))


def _syntax_of(source: Path) -> Iterator[ast.AST]:
    # An import statement may name a broken file on a branch that never runs.
    with suppress(SyntaxError, ValueError, OSError):
        if source.suffix == ".py" and not is_installed(source):
            yield from ast.walk(ast.parse(source.read_bytes()))


@cache
def imported_by(source: Path) -> frozenset[Path]:
    statements = (node for node in _syntax_of(source) if isinstance(node, ast.Import | ast.ImportFrom))
    return frozenset(filter(None, (source_of(file) for one in statements for file in _named(one, source))))


@cache
def string_literals(source: Path) -> tuple[str, ...]:
    """Return the string literals of a source file, without its docstrings, which only talk about files."""
    nodes = list(_syntax_of(source))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    constants = (node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in docstrings)
    return tuple(value for value in constants if isinstance(value, str))


def files_named_in(strings: tuple[str, ...], folder: Path) -> Iterator[Path]:
    """Yield the existing data files that the strings name. A string may be a path, or hold one, as a command does."""
    paths = (folder / os.path.expanduser(name) for name in _data_file_names(strings))  # noqa: PTH111
    return (path.resolve() for path in paths if os.path.isfile(path))  # noqa: PTH113 (Path raises on a long name)


@cache
def _data_file_names(strings: tuple[str, ...]) -> set[str]:
    words = {word for text in strings for word in (text, *re.findall(r"[^\s'\"(),=]+", text))}
    return set(filter(_DATA_FILE.search, words))


def _named(statement: ast.Import | ast.ImportFrom, importer: Path) -> Iterator[Path]:
    module = getattr(statement, "module", None)
    for alias in statement.names:
        parts = [*(module.split(".") if module else ()), *alias.name.split(".")]
        for length in range(len(parts) + 1):
            if isinstance(statement, ast.ImportFrom) and statement.level:
                yield from _module_files(importer.parents[statement.level - 1].joinpath(*parts[:length]))
            elif length and (file := module_file(".".join(parts[:length]))):
                yield file


def reachable(roots: Iterable[Path], next_to: Callable[[Path], Iterable[Path]]) -> set[Path]:
    found, waiting = set[Path](), set(roots)
    while waiting:
        found.add(source := waiting.pop())
        waiting |= set(next_to(source)) - found
    return found


@cache
def source_digest(module_name: str) -> str:
    """The version that a run records: of an environment's package or module, and what that imports from beside it.

    It is the same in every process, so it can name a run. Whether a stored result still holds is for `loaded_files`.
    """
    top_level, file = sys.modules[module_name.partition(".")[0]], module_file(module_name)
    sources = {Path(source).resolve() for source in getattr(top_level, "__path__", None) or filter(None, [file])}
    folders = [source.parent for source in sources]

    def beside(importer: Path) -> list[Path]:
        own = (one for one in imported_by(importer) if not is_installed(one))
        return [one for one in own if any(map(one.is_relative_to, folders))]

    if file and (source := source_of(file)) and not is_installed(source):
        sources |= reachable([source], beside)
    return "".join(sorted(content_digest(source, "*.py") for source in sources))
