"""The one owner of results: each is kept under a key made from its settings, its inputs and its code."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from ratchet.common.settings import Settings
from ratchet.storage.disk import explaining_full_disk, flush, remove_folder
from ratchet.storage.files import content_digest, replacing_folder, write_json
from ratchet.storage.holds import hold, unheld
from ratchet.storage.versions import VERSIONS, refuse_newer
from ratchet.storage.weights import RESULT_FILE as RESULT_FILE
from ratchet.storage.weights import WEIGHTS_FIELD, changed_weights, require_unchanged, seal_weights

FORMAT_VERSION = VERSIONS[RESULT_FILE]
_PACKAGE = Path(__file__).parents[1]


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(value), sort_keys=True).encode()).hexdigest()


def identity(value: Any) -> Any:
    """Settings as results depend on them: without resource keys, and with a file's content in place of its path."""
    if isinstance(value, Settings):
        return {key: identity(part) for key, part in value if key not in value.resource_keys} | value.unwritten_inputs()
    if isinstance(value, dict):
        return {key: identity(part) for key, part in value.items()}
    if isinstance(value, set | frozenset):
        # The order of a set of strings differs from one process to the next.
        return sorted(map(identity, value), key=fingerprint)
    if isinstance(value, list | tuple):
        return [identity(part) for part in value]
    return content_digest(value)[:16] if isinstance(value, Path) else to_jsonable_python(value)


@cache
def _code_digest(part: str) -> str:
    return content_digest((_PACKAGE / part).resolve(strict=True), "*.py")


@cache
def library_versions(names: tuple[str, ...]) -> dict[str, str | None]:
    return {name: next((one.version for one in distributions(name=name)), None) for name in names}


def result_key(step: str, inputs: object, code: Iterable[str] = (".",)) -> str:
    """By default all of Ratchet's source counts, so that no file can be forgotten.

    An index of a corpus takes hours, and may name in `code` the few files that build it. Each of those must exist.
    """
    # The empty mapping is part of the key of every stored index, which would be built again without it.
    made_with = [{part: _code_digest(part) for part in code}, {}]
    return f"{step}-{fingerprint([inputs, made_with])[:24]}"


@dataclass(frozen=True)
class Store:
    root: Path

    def has(self, key: str) -> bool:
        """Once this process has asked, `ratchet gc` leaves the key's result and checkpoints alone until it ends."""
        hold(self._holds, key)
        return self.path(key).is_dir()

    def unused(self, keys: Iterable[str]) -> AbstractContextManager[set[str]]:
        """Yield the keys that no other process has asked for. Any that asks meanwhile waits until the block ends."""
        return unheld(self._holds, keys)

    @property
    def _holds(self) -> Path:
        return self.root / ".locks" / ".in-use"

    def discard_if_changed(self, key: str) -> Path | None:
        """Remove a result whose weights have been written to through one of their links, and return that file."""
        if not (self.has(key) and changed_weights(self.path(key))):
            return None
        with FileLock(self.root / ".locks" / key):
            # Another process may have made the result anew.
            if file := changed_weights(self.path(key)):
                remove_folder(self.path(key))
            return file

    def path(self, key: str) -> Path:
        return self.root / key

    def is_being_built(self, key: str) -> bool:
        try:
            with FileLock(self.root / ".locks" / key, blocking=False):
                return False
        except Timeout:
            return True

    def get(self, key: str, build: Callable[[Path], object]) -> Path:
        """The result's folder, which `build` fills unless some process has already done so."""
        if not self.has(key):
            with FileLock(self.root / ".locks" / key):
                if not self.has(key):
                    self._build(key, build)
        refuse_newer([self.path(key) / RESULT_FILE])
        return self.path(key)

    def _build(self, key: str, build: Callable[[Path], object]) -> None:
        for left_by_a_kill in self.root.glob(f".{key}.*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        with replacing_folder(self.path(key)) as folder, explaining_full_disk(self.root):
            build(folder)
            # It may have been fetched, and must not be passed off as this release's.
            refuse_newer([folder / RESULT_FILE])
            require_unchanged(folder)
            weights = seal_weights(folder, [self.root])
            write_json(
                folder / RESULT_FILE, {"version": FORMAT_VERSION} | ({WEIGHTS_FIELD: weights} if weights else {})
            )
            # A stage's checkpoints are deleted once its result is there.
            flush(*(path for path in folder.rglob("*") if not path.is_symlink()), folder)
        flush(self.root)
