"""The retention guard: rehearse the earlier successes that have become less likely, and keep near the base."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from ratchet.common.seeds import shuffled
from ratchet.common.stopwatch import spending
from ratchet.methods.retention.protecting import Protecting, ProtectingSettings
from ratchet.training.samples import CrossEntropy, Row, Sample, Term
from ratchet.training.stage import Kind, Stage, Step


class RehearsalSettings(ProtectingSettings):
    checked: PositiveInt = 16
    """Number of remembered rows of each earlier environment that are scored at each step."""
    threshold: float = Field(default=0.02, ge=0, lt=1)
    """A row has fallen when its tokens have lost more than this share of their probability, on average."""
    weight: NonNegativeFloat = 0.5
    """The weight of the rehearsal loss."""


class GuardSettings(RehearsalSettings):
    kind: Literal["guard"] = "guard"

    def build(self) -> Kind:
        return Guard(self)


@dataclass(frozen=True)
class Rehearsal:
    row: Row
    weights: Sequence[float]


def lost_shares(then: Sequence[float], now: Sequence[float]) -> list[float]:
    """Return the share of its probability that each token has lost.

    Weighting by these pulls a token back to where it was, and no further. Plain imitation costs the new stage.
    """
    return [max(0.0, -math.expm1(new - old)) for old, new in zip(then, now, strict=True)]


def in_rotation(rows: Sequence[Row], count: int, step: int) -> list[Row]:
    count = min(count, len(rows))
    return [rows[place % len(rows)] for place in range(step * count, (step + 1) * count)]


class Guard(Protecting):
    settings: RehearsalSettings

    def __init__(self, settings: RehearsalSettings) -> None:
        self.settings = settings

    def protect(self, stage: Stage, step: Step) -> None:
        settings = self.settings
        for env, memory in stage.memory.items():
            if not memory.successes:
                if step.number == 0:
                    stage.say(f"{stage.name} cannot protect {env}, since no won episode of it was kept.")
                continue
            order = shuffled(memory.successes, stage.seed, stage.env_name, "guard")
            rows = in_rotation(order, settings.checked, step.number)
            with spending("update"):
                scored = zip(rows, stage.learner.score(rows), strict=True)
            checked = [Rehearsal(row, lost_shares(row.sampled_log_probs, now)) for row, now in scored]
            fallen = [one for one in checked if fmean(one.weights) > settings.threshold]
            chosen = self.choose(stage, step, fallen, memory.successes) if fallen and settings.weight else []
            for one in chosen:
                weights = [weight / len(one.weights) for weight in one.weights]
                term = Term("rehearsal", CrossEntropy(), weights, len(checked), settings.weight)
                step.samples.append(Sample(one.row, (term,)))
            step.metrics[f"retention/fallen/{env}"] = len(fallen) / len(checked)
            step.metrics[f"retention/rehearsed_tokens/{env}"] = sum(len(one.weights) for one in chosen)

    def choose(self, stage: Stage, step: Step, fallen: Sequence[Rehearsal], kept: Sequence[Row]) -> Sequence[Rehearsal]:
        return fallen
