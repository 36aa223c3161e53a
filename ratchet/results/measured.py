"""Finished runs as a comparison needs them: success on each task, and what the training cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ratchet.common.errors import RatchetError
from ratchet.probes.readings import ProbeReading, read_readings
from ratchet.results.falls import task_scores
from ratchet.results.history import read_history
from ratchet.results.outcomes import read_outcomes
from ratchet.results.own_files import own_files_within
from ratchet.results.run_folder import read_record
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model


@dataclass(frozen=True)
class Cost:
    """The cost of a run's training steps, including reused ones. The base model and evaluations are not counted."""

    episodes: float
    expert_tokens: float
    seconds: float


@dataclass(frozen=True)
class MeasuredRun:
    summary: Summary
    identity: dict[str, Any]
    success: list[dict[str, dict[str, float]]]
    """The success rate, indexed by row of the retention matrix, then by environment, then by task."""
    cost: Cost
    probes: Sequence[Mapping[str, ProbeReading]] = ({},)
    """The probes' readings, indexed by row of the retention matrix and then by the probe's name."""
    own_files: Mapping[str, set[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, last: str | None = None) -> Self:
        """With `last`, the run is read as it stood after that row."""
        identity = read_record(folder)["identity"]
        summary = read_model(folder / "metrics.json", Summary) if (folder / "metrics.json").is_file() else None
        if not summary or not _is_current(summary, folder, identity):
            raise RatchetError(f"The run {folder.name!r} has not finished. The command that began it goes on with it.")
        if last:
            done = summary.rows.index(last)
            summary = summary.model_copy(update={"rows": summary.rows[: done + 1], "trained": summary.trained[:done]})
        rows = [{env: task_scores(some) for env, some in read_outcomes(folder / row).items()} for row in summary.rows]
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
    """One method in a comparison, with its single run or a run for each seed."""

    name: str
    runs: Sequence[MeasuredRun]


def _is_current(summary: Summary, folder: Path, identity: dict[str, Any]) -> bool:
    """Whether metrics.json covers all planned steps. A run that is being extended still has its earlier one."""
    stages = identity.get("stages", ())
    return len(stages) == len(summary.trained) and all(
        len(read_history(folder / stage["name"])) == stage["train"]["steps"] for stage in stages
    )


def _cost(stages: Sequence[Path], summary: Summary) -> Cost:
    steps = [(step, len(envs)) for at, envs in zip(stages, summary.trained, strict=True) for step in read_history(at)]
    return Cost(
        sum(step.get("episodes", math.nan) for step, _ in steps),
        # A mixed stage logs the mean over its environments.
        sum(step.get("expert_tokens", 0) * mixed for step, mixed in steps),
        # DVC's outputs hold no times.
        sum(step.get("speed/seconds", math.nan) for step, _ in steps),
    )
