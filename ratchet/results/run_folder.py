"""runs/NAME: what a run was asked to do, and what came of it."""

import glob
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ratchet.common.errors import RatchetError
from ratchet.config.layers import flatten
from ratchet.config.loading import as_layer, resolve
from ratchet.config.migrations import comparable, has_new_default, upgraded
from ratchet.config.schema import folder_name
from ratchet.config.secret_settings import is_credential
from ratchet.config.workspace import Workspace
from ratchet.results.own_files import edits_within, is_users_work
from ratchet.storage.files import check_version, content_digest, read_json, write_json
from ratchet.storage.store import fingerprint
from ratchet.storage.versions import VERSIONS, refuse_newer

FORMAT_VERSION = VERSIONS["run.json"]
MODEL, LIFECYCLE, AGENT_FILE = "model", "lifecycle.jsonl", "agent.json"
TRAINED_FILE, KEPT_RESULTS = ".trained.json", ".results"
SLIPPED_MODEL = "slipped-model"
"""Holds the weights that a stage left when it went back to a checkpoint. They are no part of the agent."""


@dataclass(frozen=True)
class RunFolder:
    path: Path
    id: str
    """Tells this run from any other of the same name, as in MLflow. Every worker arrives at the same one."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def withdraw_conclusion(self) -> None:
        """Call it before a row changes, so that a kill cannot leave totals beside rows that they do not describe."""
        self.metrics.unlink(missing_ok=True)
        self.report.unlink(missing_ok=True)


def default_name(
    workspace: Workspace, prefix: str, identity: dict[str, Any], agents: Mapping[str, Path] | None = None
) -> str:
    """The same command gives the same name, and so resumes. Other settings, data or code of the user's give another.

    `agents` has the folder of each row that the run may hold only with the weights that are there.
    """
    name = _name_by_settings(workspace, prefix, identity)
    while True:
        run = workspace.root / "runs" / name
        # An upgrade of a package is no reason to give up unfinished work, or to write over finished scores.
        edits, is_finished = edits_within(run, workspace.root), (run / "metrics.json").exists()
        edits = {file: now for file, now in edits.items() if is_finished or is_users_work(file, workspace.root)}
        held = [(run / row / MODEL, at / MODEL) for row, at in (agents or {}).items() if (run / row / MODEL).is_dir()]
        if not edits and all(given.is_dir() and content_digest(given) == content_digest(own) for own, given in held):
            return name
        name = f"{prefix}-{fingerprint([name, edits])[:8]}"


def _name_by_settings(workspace: Workspace, prefix: str, identity: dict[str, Any]) -> str:
    name, runs, now = f"{prefix}-{fingerprint(identity)[:8]}", workspace.root / "runs", flatten(identity)
    if not (runs / name).exists():
        # A release that adds a setting changes every hash.
        for file in sorted(runs.glob(f"{glob.escape(prefix)}-????????/run.json")):
            try:
                record = read_record(file.parent)
            except RatchetError:
                continue
            if (recorded := comparable(flatten(record["identity"]), now)).keys() < comparable(now, recorded).keys():
                whole = _recorded_identity(record, now, workspace.root)
                before, after = comparable(whole, now), comparable(now, whole)
                if not (changed := _changes(before, after)):
                    return file.parent.name
                # A new name would silently begin again what the same command had left unfinished.
                if all(map(has_new_default, changed)) and not file.with_name("metrics.json").exists():
                    _refuse_changes(file.parent.name, before, after)
    return name


def check_run_name(name: str) -> str:
    try:
        return folder_name(name)
    except ValueError as error:
        raise RatchetError(f"Bad run name: {error}.") from error


def read_record(folder: Path) -> dict[str, Any]:
    record = read_json(folder / "run.json")
    check_version(record, FORMAT_VERSION, folder / "run.json")
    return dict(record)


@contextmanager
def open_run(
    workspace: Workspace, name: str, identity: dict[str, Any], settings: object = None, within: Path | None = None
) -> Iterator[RunFolder]:
    """Whenever the name is used, `identity` must be the same but for more at its end. `settings` are only recorded."""
    path = (within or workspace.root / "runs") / check_run_name(name)
    place = path.relative_to(workspace.root / "runs").as_posix()
    try:
        lock = FileLock(workspace.private / "locks" / fingerprint(place)).acquire(blocking=False)
    except Timeout as error:
        raise RatchetError(
            f"Another process is writing the run {name!r}. Wait for it, or choose a new --name."
        ) from error
    with lock:
        run_id = fingerprint([place, identity])[:32]
        refuse_newer([*path.glob("*"), *path.glob("[!.]*/*")])
        if (path / "run.json").exists():
            run_id = unchanged_record(workspace, path, identity)["id"]
        write_json(
            path / "run.json", {"version": FORMAT_VERSION, "id": run_id, "settings": settings, "identity": identity}
        )
        for left_by_a_kill in path.glob(".*.????????/"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        yield RunFolder(path, run_id)


def unchanged_record(workspace: Workspace, folder: Path, identity: dict[str, Any]) -> dict[str, Any]:
    """Read the record of a run that exists. Refuse it unless `identity` is its own or extends it."""
    record = read_record(folder)
    now = flatten(_unextended(identity, record["identity"]))
    _refuse_changes(folder.name, _recorded_identity(record, now, workspace.root), now)
    if edited := [name for name in edits_within(folder, workspace.root) if is_users_work(name, workspace.root)]:
        raise RatchetError(
            f"The run {folder.name!r} was made with another version of {', '.join(edited[:8])}. Choose a new --name, "
            f"or keep its finished stages with --from {folder.name}/STAGE."
        )
    return record


def _recorded_identity(record: dict[str, Any], now: dict[str, Any], root: Path) -> dict[str, Any]:
    before = flatten(record["identity"])
    added = _added_settings(record["settings"], root) if now.keys() - before.keys() else {}
    return {key: added[key] for key in added.keys() & now.keys()} | before


def _added_settings(recorded: Any, root: Path) -> dict[str, Any]:
    """Give the keys that Ratchet has gained since a run recorded its settings, each with its default."""
    try:
        today, known = flatten(as_layer(resolve(upgraded(recorded or {}), root), root)), flatten(recorded)
    except RatchetError:
        return {}
    return {key: value for key, value in today.items() if key not in known}


def _unextended(now: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """Leave out the steps and stages that were added at the end, and the inputs that only those stages use."""
    if "sweep" in now or not before.get("stages") or len(now.get("stages", ())) < len(before["stages"]):
        return now
    *earlier, last = now["stages"][: len(before["stages"])]
    steps = min(last["train"]["steps"], before["stages"][-1]["train"]["steps"])
    shorter = now | {"stages": [*earlier, last | {"train": last["train"] | {"steps": steps}}]}
    if len(now["stages"]) > len(before["stages"]):
        for key in now.keys() & {"envs", "inputs"}:
            shorter[key] = {name: part for name, part in now[key].items() if name in before.get(key, ())}
    return {key: part for key, part in shorter.items() if part or key in before}


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A credential is no part of what a run does, and may be renewed or moved to a variable."""
    changed = (key for key in before | now if before.get(key) != now.get(key))
    return [key for key in changed if not (is_credential(key, before.get(key)) or is_credential(key, now.get(key)))]


def _refuse_changes(name: str, before: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := _changes(before, now):
        lines = [f"  {key}: was {before.get(key)!r}, now {now.get(key)!r}" for key in changed[:8]]
        raise RatchetError(
            "\n".join([f"The run {name!r} exists with other settings or inputs. Choose a new --name.", *lines])
        )
