"""Which files a user's environment has really run or read in this process, as Python's audit events tell it.

Each file is credited to the code that was on the stack, so that one environment's files do not count as another's.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from ratchet.envs.own_code import imported_by, is_installed, is_ratchet_module, module_file, reachable, source_of
from ratchet.storage.files import content_digest

_EVENTS = frozenset(
    {"exec", "open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen", "ctypes.dlopen"}
)
_WRITING = os.O_WRONLY | os.O_RDWR
# An environment may read through Ratchet's helpers. Any other frame of Ratchet's is its caller.
_READING_HELPERS = ("ratchet.storage.files", "ratchet.storage.tables")
_IMPORT_MACHINERY = ("importlib._bootstrap", "_frozen_importlib", "zipimport", "linecache")

_roots: dict[str, set[Path]] = {}
_used_by: defaultdict[Path, set[Path]] = defaultdict(set)
_code_as_loaded: dict[Path, str] = {}
_written_by: defaultdict[Path, set[Path]] = defaultdict(set)


@dataclass(frozen=True)
class Loaded:
    used: set[Path]
    written: set[Path]

    @property
    def inputs(self) -> set[Path]:
        """Return what was used, without the environment's own output, such as logs, and the folders that hold it."""
        return self.used - self.written - {file.parent for file in self.written}


@cache
def start_watching() -> None:
    """Call it before a user's module is imported. Python cannot remove a hook, so it is added once."""
    sys.addaudithook(_on_audit_event)


def name_modules(env: str, modules: Iterable[str]) -> None:
    """Say which modules the environment comes from. All that they load is then the environment's."""
    _roots[env] = set(filter(None, map(source_of, filter(None, map(module_file, modules)))))


def loaded_by(env: str) -> Loaded:
    """Return the files, folders and packages that the environment has used so far. A built-in one has none."""
    roots = _roots.get(env, set())

    def next_to(source: Path) -> set[Path]:
        # An import statement raises no event where another environment has loaded the module first.
        return (
            {*imported_by(source), *_used_by[source].copy()} if source in roots or not is_installed(source) else set()
        )

    found = reachable(roots, next_to)
    # Libraries read many files of other libraries, such as their lists of entry points.
    used = {path for path in found if (package := _package_around(path)) is None or package in found}
    return Loaded(used, {file for source in used for file in _written_by[source].copy()})


def _package_around(path: Path) -> Path | None:
    return next(filter(is_installed, path.parents), None)


def has_run(path: Path) -> bool:
    return path in _code_as_loaded


def present_digest(path: Path) -> str:
    """Hash what the environment would get from the path now. An edit of loaded code reaches only the next process."""
    if path in _code_as_loaded:
        return _code_as_loaded[path]
    if is_installed(path):
        return _code_as_loaded.setdefault(path, content_digest(path, "*.py"))
    if path.is_dir():
        return "/".join(sorted(one.name for one in path.iterdir() if not one.name.startswith((".", "__pycache__"))))
    return content_digest(path) if path.is_file() else ""


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        # An error here would be raised in whatever called `open`.
        with suppress(OSError, ValueError, TypeError, RuntimeError):
            _record_use(event, arguments, sys._getframe().f_back)


def _record_use(event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
    if event == "exec":
        if (source := source_of(getattr(arguments[0], "co_filename", "<>"))) and not is_installed(source):
            _code_as_loaded[source] = content_digest(source)
        # Most of these events are a library loading its own modules, and reading the stack for each costs seconds.
        if source and source != _importer(frame):
            for user in _sources_on_stack(frame):
                _used_by[user].add(source)
    elif (
        frame
        and not str(frame.f_globals.get("__name__")).startswith(_IMPORT_MACHINERY)
        and (users := _sources_on_stack(frame))
    ):
        for path in _paths(event, arguments):
            if source_of(path.parent) and not is_installed(path):
                for user in users:
                    (_written_by if event == "open" and arguments[2] & _WRITING else _used_by)[user].add(path)


def _importer(frame: FrameType | None) -> Path | None:
    while frame and str(frame.f_globals.get("__name__")).startswith(_IMPORT_MACHINERY):
        frame = frame.f_back
    return source_of(frame.f_code.co_filename) if frame else None


def _sources_on_stack(frame: FrameType | None) -> set[Path]:
    """Return the user's files on the stack or, with none there, the installed package that Ratchet has called."""
    sources = []
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if is_ratchet_module(module) and module not in _READING_HELPERS:
            break
        if source := source_of(frame.f_code.co_filename):
            sources.append(source)
        frame = frame.f_back
    return {source for source in sources if not is_installed(source)} or set(sources[-1:])


def _paths(event: str, arguments: tuple[Any, ...]) -> Iterator[Path]:
    """Yield the paths that an event names. A missing file counts too, since making it would change the environment."""
    if event == "subprocess.Popen":
        _, command, folder, _ = arguments
        words = [command] if isinstance(command, str | bytes | os.PathLike) else command
        named = (Path(folder or "", part) for word in words for part in (os.fsdecode(word), *os.fsdecode(word).split()))
        yield from (path.resolve() for path in named if os.path.isfile(path))  # noqa: PTH113 (Path raises on a long word)
    elif isinstance(arguments[0], str | bytes | os.PathLike):
        yield Path(os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]).resolve()
