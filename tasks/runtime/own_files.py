"""A result lists the files that its environments ran or read, and holds only while those are unchanged."""

import re
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from ratchet.config.layers import flatten
from ratchet.envs.base import Environment
from ratchet.envs.loaded_files import Loaded, has_run, loaded_by
from ratchet.envs.own_code import files_named_in, is_installed, string_literals
from ratchet.envs.workers.environment import WorkerEnvironment
from ratchet.results.own_files import (
    CHANGING,
    OWN_FILES,
    OwnFilesRecord,
    edits_within,
    note_outputs,
    portable_name,
    read_own_files,
    short_digest,
)
from ratchet.storage.files import write_json
from ratchet.storage.store import fingerprint

_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/bin", "/usr/lib", "/usr/share", "/var/run")
_RATCHETS_OWN = re.compile(r"(\.ratchet|\.git|\.dvc|runs|outputs/(agents|checks|demonstrations|report))(/|$)")
_CREDENTIALS = re.compile(r"(^|/)\.(env|netrc|ssh|aws|config|kube|[^/]*(token|secret|credential))[^/]*(/|$)|/token$")


class OwnFiles:
    def __init__(self, root: Path, env: Callable[[str], Environment]) -> None:
        self._root, self._env, self._began = root.resolve(), env, time.time()
        self._opening_digests: dict[str, list[str]] = {}

    def on_opening(self, name: str) -> list[str]:
        """Hash what an environment loads before its first episode. Only that can be part of a key."""
        if name not in self._opening_digests:
            self._opening_digests[name] = sorted(map(self._digest, filter(self._counts, _first_loaded(name))))
        return self._opening_digests[name]

    def write(self, folder: Path, envs: Iterable[str], earlier: Path | None = None) -> None:
        """What the folder, or the `earlier` one, lists already is kept: another process may have begun the work."""
        files = {portable_name(path, self._root): self._digest(path) for env in envs for path in self._inputs(env)}
        note_outputs((name for name, digest in files.items() if digest == CHANGING), self._root)
        if (whole := files | read_own_files(earlier or folder)) != read_own_files(folder):
            write_json(folder / OWN_FILES, OwnFilesRecord(files=whole))

    def close(self) -> None:
        """Call it after the environments have closed, which is when some of them save a cache."""
        for name in self._opening_digests:
            self._note_outputs(loaded_by(name))

    def _inputs(self, name: str) -> list[Path]:
        env, loaded = self._env(name), loaded_by(name)
        if isinstance(env, WorkerEnvironment):
            theirs = env.loaded_files(name)
            # A worker on another machine has paths that mean nothing here.
            loaded = Loaded(loaded.used | set(filter(Path.exists, theirs.used)), loaded.written | theirs.written)
        loaded = Loaded(loaded.used | self._named_files(env, loaded.used), loaded.written)
        self._note_outputs(loaded)
        return sorted(filter(self._counts, loaded.inputs))

    def _named_files(self, env: Environment, used: set[Path]) -> set[Path]:
        """Python reports nothing when compiled code opens a file, as pyarrow does. Its name is usually written out."""
        if not used:
            return set()
        modules = [path for path in used if path.suffix == ".py" and not is_installed(path)]
        settings = tuple(map(str, flatten(env.settings.model_dump(mode="json", exclude={"data"})).values()))
        texts = [(settings, self._root)]
        texts += [(string_literals(module), folder) for module in modules for folder in (self._root, module.parent)]
        return {file for strings, folder in texts for file in files_named_in(strings, folder)}

    def _note_outputs(self, loaded: Loaded) -> None:
        note_outputs((portable_name(path, self._root) for path in loaded.used - loaded.inputs), self._root)

    def _counts(self, path: Path) -> bool:
        """The system's files, Ratchet's and credentials change without changing a task."""
        if has_run(path) or is_installed(path):
            return True
        name = portable_name(path, self._root)
        is_system = Path(name).is_absolute() and any(map(path.is_relative_to, _SYSTEM_FOLDERS))
        is_apart = _RATCHETS_OWN.match(name) or _CREDENTIALS.search(name)
        return not (self._root.is_relative_to(path) or is_system or is_apart)

    def _digest(self, path: Path) -> str:
        is_fixed = has_run(path) or is_installed(path) or not path.exists()
        return short_digest(path) if is_fixed or path.stat().st_mtime <= self._began else CHANGING


@cache
def _first_loaded(name: str) -> frozenset[Path]:
    """Only the first opening in this process counts, so that a sweep's later trials arrive at the same keys."""
    return frozenset(loaded_by(name).inputs)


def key_after(key: str, edits: dict[str, str]) -> str:
    return f"{key.rpartition('-')[0]}-{fingerprint([key, edits])[:24]}"


def following_edits(key: str, within: Path, root: Path) -> str:
    """Return the key itself, unless the folder of that name was made from files that have changed since."""
    while edits := edits_within(within / key, root):
        key = key_after(key, edits)
    return key
