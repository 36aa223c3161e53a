"""Measures drift on earlier environments: KL since their stage ended, and energy, twice the sum of each step's KL."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ratchet.common.stopwatch import spending
from ratchet.training.samples import Row
from ratchet.training.stage import Kind, Stage, Step


def divergence(before: Sequence[float], after: Sequence[float]) -> float:
    """Estimate KL(before ‖ after) per token, from the log-probabilities of tokens that `before` sampled."""
    return fmean(math.expm1(new - old) - (new - old) for old, new in zip(before, after, strict=True))


class Drift(Kind):
    def __init__(self) -> None:
        self._latest: dict[str, list[float]] = {}
        self._energy: dict[str, float] = {}

    def before_step(self, stage: Stage, step: Step) -> None:
        for env, memory in stage.memory.items():
            if memory.probes and env not in self._latest:
                self._latest[env], self._energy[env] = _log_probs(stage, _probes(stage, env)), 0.0

    def after_step(self, stage: Stage, step: Step) -> None:
        for env, before in self._latest.items():
            probes = _probes(stage, env)
            now = self._latest[env] = _log_probs(stage, probes)
            self._energy[env] += 2 * divergence(before[: len(now)], now)
            step.metrics[f"drift/{env}"] = divergence([value for row in probes for value in row.sampled_log_probs], now)
            step.metrics[f"energy/{env}"] = self._energy[env]

    def state(self) -> dict[str, Any]:
        return {"latest": self._latest, "energy": self._energy}

    def restore(self, state: dict[str, Any]) -> None:
        self._latest, self._energy = state["latest"], state["energy"]


def _probes(stage: Stage, env: str) -> Sequence[Row]:
    """Beyond two earlier environments, they share two's worth of rows, so that a step's cost does not grow."""
    probes = stage.memory[env].probes
    return probes[: math.ceil(2 * len(probes) / len(stage.memory))]


def _log_probs(stage: Stage, rows: Sequence[Row]) -> list[float]:
    with spending("update"):
        return [value for row in stage.learner.score(rows) for value in row]
