"""Finds the results and checkpoints that something in a workspace refers to: by key, by path or by equal content."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.workspace import Workspace
from ratchet.results.run_folder import MODEL, TRAINED_FILE, read_record
from ratchet.storage.files import check_version, read_json
from ratchet.storage.usage import walk
from ratchet.storage.versions import VERSIONS
from ratchet.storage.weights import WEIGHTS_SUFFIX

KEY = re.compile(
    r"(?:agent|base|base-samples|checks|demonstrations|evaluation|held-out-samples|probes|stage)-[0-9a-f]{24}"
)
"""Matches the keys of nodes and of registered versions. What an environment derives from its data has other names."""
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".dvc", ".lock")
_LARGEST_SETTINGS_BYTES = 16 << 20
_COPIED_SUFFIXES = (WEIGHTS_SUFFIX, ".jsonl", ".html")
_TELLING_FILES = (f"{MODEL}/*{WEIGHTS_SUFFIX}", "demonstrations.jsonl", "data-docs/index.html")


class References:
    def __init__(self, workspace: Workspace) -> None:
        self._store = workspace.store
        self._keys: set[str] = set()
        self._followed: set[str] = set()
        self._copies: dict[int, list[Path]] = defaultdict(list)
        """The files, by size, that may be copies of a stored result's."""
        self.run_ids: set[str] = set()
        root = workspace.root
        keepers = [root / "runs", root / "outputs", root / "data", workspace.private / "mlflow-artifacts"]
        for keeper in keepers:
            # An import has up to millions of files, and Ratchet has checked that they are only the benchmark's.
            for path in walk(keeper, follow_links=True, leaving_out=[workspace.raw_data / "official"]):
                self._note_kept(path, keeper)
        # Settings, profiles and exports may name a folder of the store as a model.
        for top in (top for top in root.iterdir() if top not in keepers and not top.name.startswith(".")):
            # A folder that is closed to this user, such as a database's volume, holds none of this user's settings.
            with suppress(PermissionError):
                self._note_mentions(walk(top))

    def needed(self, keys: Iterable[str]) -> set[str]:
        """Give those of the keys that something refers to, directly or through a result that is needed itself."""
        keys = set(keys)
        self._keys |= {key for key in keys - self._keys if self._has_copy(self._store.path(key))}
        while unfollowed := self._keys - self._followed:
            self._followed |= unfollowed
            for key in unfollowed:
                self._note_mentions(walk(self._store.path(key)))
        return keys & self._keys

    def _note_kept(self, path: Path, keeper: Path) -> None:
        is_run = keeper.name == "runs"
        if (path == keeper or (is_run and path.parent == keeper)) and path.is_symlink() and not path.exists():
            raise RatchetError(
                f"{path} links to {path.readlink()}, which is not there, so what it needs is unknown. Mount its disk, "
                "or delete the link."
            )
        if is_run and path.name == TRAINED_FILE:
            # Its other keys are those of earlier attempts, from which nothing goes on.
            self._keys |= _attempts(path)
            return
        if is_run and path.name == "run.json":
            self.run_ids.add(str(read_record(path.parent).get("id")))
        self._note_mentions([path])
        with suppress(FileNotFoundError):
            if path.suffix in _COPIED_SUFFIXES and path.is_file():
                self._copies[path.stat().st_size].append(path)

    def _note_mentions(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                texts = [path.name, str(path.readlink()) if path.is_symlink() else ""]
                if (
                    path.suffix in _SETTINGS_SUFFIXES
                    and path.is_file()
                    and path.stat().st_size < _LARGEST_SETTINGS_BYTES
                ):
                    texts.append(path.read_text(encoding="utf-8", errors="replace"))
                self._keys.update(*map(KEY.findall, texts))

    def _has_copy(self, result: Path) -> bool:
        """A run does not record the key of its base, nor DVC or the registry those of their agents."""
        files = [file for pattern in _TELLING_FILES for file in result.glob(pattern)]
        return bool(files) and all(any(_is_same(file, copy) for copy in self._candidates(file)) for file in files)

    def _candidates(self, file: Path) -> list[Path]:
        with suppress(FileNotFoundError):
            return self._copies[file.stat().st_size]
        return []


def _is_same(file: Path, copy: Path) -> bool:
    with suppress(FileNotFoundError):
        return file.samefile(copy) or filecmp.cmp(file, copy, shallow=False)
    return False


def _attempts(file: Path) -> set[str]:
    check_version(record := read_json(file), VERSIONS[TRAINED_FILE], file)
    try:
        return {attempt["key"] for attempt in record.get("attempts", {}).values()}
    except (AttributeError, LookupError, TypeError) as error:
        raise RatchetError(f"{file} is damaged, so the checkpoints that its run needs are unknown.") from error
