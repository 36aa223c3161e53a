"""Measures earlier environments and probes during a stage, and compares each with the level that it is held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ratchet.common.settings import Settings
from ratchet.training.memory import Level
from ratchet.training.metrics import Metrics
from ratchet.training.paired import Change, paired_change
from ratchet.training.stage import Kind, Stage, Step

_DURING = "earlier"


class WatchSettings(Settings):
    every: PositiveInt = 25
    """Number of steps between validations of earlier environments and probes. The last step always has one."""
    tasks: int = Field(default=200, ge=2)
    """The most validation tasks of each earlier environment that are played each time."""
    tolerance: float = Field(default=0.02, ge=0, lt=1)
    """An environment has slipped when its success has fallen by more than this, and by more than noise explains."""
    repair_steps: NonNegativeInt = 60
    """Number of optimiser steps of distillation that follow a stage that has slipped."""
    repair_rows: PositiveInt = 32
    """Number of remembered rows in each step of a repair."""
    go_back: bool = True
    """If the repair fails, end the stage with its last checkpoint at which nothing had slipped."""


@dataclass(frozen=True)
class Gauge:
    """One thing that is watched."""

    name: str
    measure: Literal["success", "accuracy", "loss"]
    conditions: str
    read: Callable[[], dict[str, float]]
    """Measures the present weights, and gives the result of each task or item."""
    tolerance: Callable[[float], float]
    """Gives the fall that is allowed from a level."""


@dataclass(frozen=True)
class GaugeReading:
    gauge: Gauge
    level: float
    value: float
    change: Change

    @property
    def has_slipped(self) -> bool:
        gain = -self.change.mean if self.gauge.measure == "loss" else self.change.mean
        return Change(gain, self.change.margin, self.change.tasks).is_fall(self.gauge.tolerance(self.level))

    def metrics(self, prefix: str) -> Metrics:
        own = {"success" if self.gauge.measure == "success" else "value": self.value, "change": self.change.mean}
        own |= {"margin": self.change.margin} if self.change.tasks > 1 else {}
        return {
            f"{prefix}/{key}/{self.gauge.name}": one for key, one in (own | {"slipped": self.has_slipped * 1.0}).items()
        }

    def __str__(self) -> str:
        scale, digits = (1, 2) if self.gauge.measure == "loss" else (100, 1)
        level, value = (f"{scale * one:.{digits}f}" for one in (self.level, self.value))
        return f"{self.gauge.measure} on {self.gauge.name} went from {level} to {value}"


def slipped_at(metrics: Metrics) -> bool | None:
    """Whether anything had slipped after a step, or None if nothing was measured then."""
    flags = [value for name, value in metrics.items() if name.startswith(f"{_DURING}/slipped/")]
    return any(flags) if flags else None


class Watch(Kind):
    def __init__(self, settings: WatchSettings, gauges: Sequence[Gauge], levels: Mapping[str, Level]) -> None:
        """`levels` are those that earlier stages recorded. Keeping to them stops small falls from adding up."""
        self.settings, self._gauges, self.levels = settings, gauges, dict(levels)

    def before_step(self, stage: Stage, step: Step) -> None:
        for gauge in self._gauges:
            if gauge.name not in self.levels or self.levels[gauge.name].conditions != gauge.conditions:
                self.levels[gauge.name] = Level(conditions=gauge.conditions, values=gauge.read())

    def after_step(self, stage: Stage, step: Step) -> None:
        if (done := step.number + 1) % self.settings.every == 0 or done == stage.settings.steps:
            for reading in self.read():
                step.metrics |= reading.metrics(_DURING)
                if reading.has_slipped:
                    stage.say(f"{stage.name} has slipped by step {done}: {reading}.")

    def read(self) -> list[GaugeReading]:
        measured = [(gauge, self.levels[gauge.name].values, gauge.read()) for gauge in self._gauges]
        return [
            GaugeReading(gauge, fmean(level.values()), fmean(now.values()), paired_change(level, now))
            for gauge, level, now in measured
        ]

    def last_held(self, history: Sequence[Metrics]) -> int | None:
        """The last step after which nothing had slipped, of those at which a stage of any length is measured."""
        steps = range(self.settings.every, len(history) + 1, self.settings.every)
        return max((step for step in steps if slipped_at(history[step - 1]) is False), default=None)

    def state(self) -> dict[str, Any]:
        return {name: level.model_dump() for name, level in self.levels.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.levels = {name: Level.model_validate(level) for name, level in state.items()}
