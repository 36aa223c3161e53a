"""Finished runs as a comparison needs them: success on each task, and what the training cost."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from ratchet.common.errors import RatchetError
from ratchet.probes.readings import ProbeReading, read_readings
from ratchet.results.history import read_history
from ratchet.results.outcomes import read_outcomes
from ratchet.results.own_files import own_files_within
from ratchet.results.run_folder import read_record
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model
from ratchet.training.evaluation import Outcome


@dataclass(frozen=True)
class Cost:
    """Of the stages' training steps, wherever they were first computed. The base and evaluations are not in it."""

    episodes: float
    expert_tokens: float
    seconds: float


@dataclass(frozen=True)
class MeasuredRun:
    summary: Summary
    identity: dict[str, Any]
    success: list[dict[str, dict[str, float]]]
    """For each row of the matrix, by environment and task."""
    cost: Cost
    probes: Sequence[Mapping[str, ProbeReading]] = ({},)
    """For each row of the matrix, by name."""
    own_files: Mapping[str, set[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        identity = read_record(folder)["identity"]
        summary = read_model(folder / "metrics.json", Summary) if (folder / "metrics.json").is_file() else None
        if not summary or not _is_current(summary, folder, identity):
            raise RatchetError(f"The run {folder.name!r} has not finished. The command that began it goes on with it.")
        rows = [{env: _by_task(some) for env, some in read_outcomes(folder / row).items()} for row in summary.rows]
        for name, row in zip(summary.rows, rows, strict=True):
            if lacking := [env for env in summary.envs if env not in row]:
                raise RatchetError(f"{folder / name} has no episodes of {lacking[0]}, and metrics.json says it has.")
        cost = _cost([folder / stage for stage in summary.rows[1:]], summary)
        probes = [read_readings(folder / row) for row in summary.rows]
        return cls(summary, identity, rows, cost, probes, own_files_within(folder))

    @property
    def seed(self) -> int:
        return int(self.identity["seed"])

    def planned_tasks(self, env: str) -> int:
        episodes = self.summary.episodes[self.summary.envs.index(env)]
        return episodes // int(self.identity["envs"][env]["evaluation_samples"])


@dataclass(frozen=True)
class Arm:
    """One method: a run, or one for each of several seeds."""

    name: str
    runs: Sequence[MeasuredRun]


def _is_current(summary: Summary, folder: Path, identity: dict[str, Any]) -> bool:
    """A run that is being extended still has the metrics.json of its earlier end."""
    stages = identity.get("stages", ())
    return len(stages) == len(summary.trained) and all(
        len(read_history(folder / stage["name"])) == stage["train"]["steps"] for stage in stages
    )


def _by_task(outcomes: Sequence[Outcome]) -> dict[str, float]:
    wins = defaultdict(list)
    for outcome in outcomes:
        wins[outcome.task].append(outcome.success)
    return {task: fmean(some) for task, some in wins.items()}


def _cost(stages: Sequence[Path], summary: Summary) -> Cost:
    steps = [(step, len(envs)) for at, envs in zip(stages, summary.trained, strict=True) for step in read_history(at)]
    return Cost(
        sum(step.get("episodes", math.nan) for step, _ in steps),
        # A mixed stage logs the mean over its environments.
        sum(step.get("expert_tokens", 0) * mixed for step, mixed in steps),
        sum(step["speed/seconds"] for step, _ in steps),
    )
