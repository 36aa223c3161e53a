"""Finds the folder that a user means by RUN or RUN/STAGE. `root` is the workspace's folder, if there is one."""

import os
from pathlib import Path

from ratchet.common.errors import suggestion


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
