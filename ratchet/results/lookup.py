"""Finds the run, the stage or the skill bank that a user means by a name. `root` is the workspace's, if any."""

import os
from pathlib import Path

from ratchet.common.errors import RatchetError, suggestion
from ratchet.config.workspace import Workspace
from ratchet.results.run_folder import read_record
from ratchet.skills.bank import BANK_FILE


def locate(name: str, root: Path | None) -> Path | None:
    """Find a folder under runs/, or else as a path. Runs come first, since a folder such as `data` may share a name."""
    places = [*([root / "runs" / name] if root else []), Path(os.path.expanduser(name))]  # noqa: PTH111 (never raises)
    return next(filter(os.path.isdir, places), None) if name else None


def locate_run(name: str, root: Path | None) -> tuple[Path, str | None] | None:
    """Return the run's folder and the stage that the name includes, if any, or None if there is no such run."""
    run, _, stage = name.rstrip("/").rpartition("/")
    for place, row in ((name, None), (run, stage)):
        if (folder := locate(place, root)) and (folder / "run.json").is_file():
            return folder.resolve(), row
    return None


def run_suggestion(name: str, root: Path | None) -> str:
    known = [file.parent.name for file in root.glob("runs/*/run.json")] if root else []
    return suggestion(name.removeprefix("runs/").partition("/")[0], known)


def find_bank(name: str, workspace: Workspace | None) -> Path:
    """Look the name up as a path, then as RUN or RUN/STAGE, and last as an environment that has a seed bank."""
    places = [Path(name), *([workspace.root / "runs" / name] if workspace else [])]
    if found := next(filter(Path.exists, places), None):
        return _last_bank_of(found) if (found / "run.json").is_file() else found
    if workspace and "/" not in name and (seeds := workspace.seed_bank(name)):
        return seeds
    stages = [file.parent for file in workspace.root.glob(f"runs/*/*/{BANK_FILE}")] if workspace else []
    known = [spelt for stage in stages for spelt in (stage.parent.name, f"{stage.parent.name}/{stage.name}")]
    raise RatchetError(f"{name!r} is no path, run, stage or environment with a skill bank.{suggestion(name, known)}")


def _last_bank_of(run: Path) -> Path:
    banks: list[Path] = [run / stage["name"] / BANK_FILE for stage in read_record(run)["settings"]["stages"]]
    if not (finished := list(filter(Path.is_file, banks))):
        raise RatchetError(f"The run {run.name!r} has finished no stage yet.")
    return finished[-1]
