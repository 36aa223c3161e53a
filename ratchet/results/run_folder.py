"""runs/NAME: what a run was asked to do, and what came of it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ratchet.config.layers import flatten
from ratchet.config.schema import folder_name
from ratchet.errors import RatchetError
from ratchet.files import check_version, read_json, write_json
from ratchet.store import fingerprint
from ratchet.workspace import Workspace

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path
    id: str
    """Tells this run from any other of the same name, as in MLflow."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"


def default_name(profile: str, identity: dict[str, Any]) -> str:
    """The same command gives the same name, and so resumes. Other settings or other data give another."""
    return f"{Path(profile).stem}-{fingerprint(identity)[:8]}"


def check_run_name(name: str) -> str:
    try:
        return folder_name(name)
    except ValueError as error:
        raise RatchetError(f"Bad run name: {error}.") from error


@contextmanager
def open_run(workspace: Workspace, name: str, identity: dict[str, Any], settings: object = None) -> Iterator[RunFolder]:
    """`identity` must be the same whenever the name is used. `settings` are only recorded."""
    path = workspace.root / "runs" / check_run_name(name)
    try:
        lock = FileLock(workspace.private / "locks" / name).acquire(blocking=False)
    except Timeout as error:
        raise RatchetError(
            f"Another process is writing the run {name!r}. Wait for it, or choose a new --name."
        ) from error
    with lock:
        record_file = path / "run.json"
        if not record_file.exists():
            write_json(
                record_file,
                {"version": FORMAT_VERSION, "id": uuid.uuid4().hex, "settings": settings, "identity": identity},
            )
        record = read_json(record_file)
        check_version(record, FORMAT_VERSION, record_file)
        _refuse_changes(name, flatten(record["identity"]), flatten(identity))
        yield RunFolder(path, record["id"])


def _refuse_changes(name: str, before: dict[str, Any], now: dict[str, Any]) -> None:
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    if changed:
        lines = [f"  {key}: was {before.get(key)!r}, now {now.get(key)!r}" for key in changed[:8]]
        raise RatchetError(
            "\n".join([f"The run {name!r} exists with other settings or inputs. Choose a new --name.", *lines])
        )
