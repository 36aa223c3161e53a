"""Removes the stored results and checkpoints that nothing refers to and no process is using."""

import re
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ratchet.config.workspace import Workspace
from ratchet.results.references import KEY, References
from ratchet.storage.usage import usage_of
from ratchet.storage.versions import refuse_newer
from ratchet.storage.weights import RESULT_FILE
from ratchet.training.checkpoints import Checkpoints

RESULTS, CHECKPOINTS, LEFTOVERS = "results", "checkpoints", "leftovers of stopped processes"
_OF_A_KEY = re.compile(rf"(?P<key>{KEY.pattern})|\.(?P<left>{KEY.pattern})\..+")
_END_OF_A_RUN = re.compile(r"end-of-(?P<id>[0-9a-f]{32})")


@dataclass(frozen=True)
class Garbage:
    folder: Path
    key: str
    """What a process holds while it uses the folder."""
    kind: str


@dataclass(frozen=True)
class Collected:
    folders: list[Garbage]
    freed_bytes: int
    in_use: int
    """Number of folders that only a running process keeps."""


def collect_garbage(workspace: Workspace, dry_run: bool) -> Collected:
    store, found = workspace.store, _unneeded(workspace, _candidates(workspace))
    if not found:
        return Collected([], 0, 0)
    with store.unused({one.key for one in found}) as unused:
        # A process of an earlier release holds no keys, and only locks the one that it is building.
        idle = [one for one in found if one.key in unused and not store.is_being_built(one.key)]
        # A run may have begun and ended since the first look. Now none can begin to use these keys.
        garbage = _unneeded(workspace, idle)
        freed = usage_of(one.folder for one in garbage).own
        # Whoever waits for a key need only wait for a rename. The new name is a leftover's, in case of a kill.
        doomed = [] if dry_run else [_set_aside(one) for one in garbage]
    for folder in filter(None, doomed):
        _remove(folder)
    return Collected(garbage, freed, len(found) - len(idle))


def _candidates(workspace: Workspace) -> list[Garbage]:
    """List the folders that Ratchet has named. Any other may be the user's, or an index that took hours to build."""
    found = []
    for place, kind in (
        (workspace.store.root, RESULTS),
        (workspace.resume, CHECKPOINTS),
        (workspace.private / "sync", LEFTOVERS),
    ):
        for folder in sorted(one for one in place.glob("*") if one.is_dir() and not one.is_symlink()):
            if named := _OF_A_KEY.fullmatch(folder.name):
                found.append(Garbage(folder, named["key"] or named["left"], kind if named["key"] else LEFTOVERS))
            elif kind == CHECKPOINTS and _END_OF_A_RUN.fullmatch(folder.name):
                found.append(Garbage(folder, folder.name, kind))
    return found


def _unneeded(workspace: Workspace, candidates: Iterable[Garbage]) -> list[Garbage]:
    references, candidates = References(workspace), list(candidates)
    needed = references.needed(one.key for one in candidates) | {f"end-of-{run}" for run in references.run_ids}
    unneeded = [one for one in candidates if one.kind == LEFTOVERS or one.key not in needed]
    for one in unneeded:
        refuse_newer([one.folder / RESULT_FILE])
        Checkpoints(one.folder).refuse_newer()
    return unneeded


def _set_aside(garbage: Garbage) -> Path | None:
    key = garbage.key if KEY.fullmatch(garbage.key) else f"stage-{garbage.key[-24:]}"
    try:
        return garbage.folder.rename(garbage.folder.with_name(f".{key}.{uuid.uuid4().hex}"))
    except FileNotFoundError:
        return None


def _remove(folder: Path) -> None:
    """Another gc, or a run that builds the key anew, may be deleting the same leftover."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # This time the error is reported, so that no space is said to be free that is not.
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
