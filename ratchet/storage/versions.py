"""The version of each stored format. A release reads its own and every earlier one, and touches no later one."""

import json
from collections.abc import Iterable
from pathlib import Path

from ratchet.storage.files import check_version

VERSIONS = {
    "params.yaml": 2,
    "imported.json": 1,
    "demonstrations.jsonl": 1,
    "labels.jsonl": 1,
    "run.json": 1,
    ".trained.json": 2,
    "metrics.json": 1,
    "sweep.json": 1,
    "study.json": 1,
    "result.json": 1,
    "episodes.jsonl": 1,
    "training-episodes.jsonl": 1,
    "probes.json": 1,
    "own-files.json": 1,
    "history.jsonl": 1,
    "lifecycle.jsonl": 1,
    "memory.json": 1,
    "skills.json": 1,
    "evaluation.json": 1,
    "checks.json": 1,
    "agent.json": 1,
    "base.json": 1,
    "checkpoint": 1,
    "learner.pt": 1,
    "shared store": 1,
}


def refuse_newer(paths: Iterable[Path], format_name: str | None = None) -> None:
    """Refuse files of a newer format before they are replaced or trusted unread. A lost or damaged file passes."""
    for path in paths:
        if (supported := VERSIONS.get(format_name or path.name)) and (version := _version_of(path)) > supported:
            check_version({"version": version}, supported, path)


def _version_of(path: Path) -> int:
    try:
        with path.open("rb") as file:
            return int(json.loads(file.readline() if path.suffix == ".jsonl" else file.read())["version"])
    except (OSError, ValueError, LookupError, TypeError):
        return 0
