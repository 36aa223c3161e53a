"""Turns a skill's audits into an estimate of its contribution, and decides whether to retain or retire it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ratchet.common.settings import Settings
from ratchet.skills.bank import Measurement, Operation


class RuleSettings(Settings):
    rule: Literal["confidence", "paper"] = "confidence"
    """The rule for retiring a skill: `confidence` needs an upper bound below `keep`, and `paper` is SLIM's rule."""
    decay: float = Field(default=0.9, ge=0, le=1)
    """Decay of the moving average that gives a skill's contribution. A higher value weighs older audits more."""
    keep: float = 0.03
    """A skill is retained if its contribution, the gain in success rate from showing it, is at least this."""
    retire: float = 0.001
    """With `rule: paper`, a skill is retired once its contribution is below this for `patience` audits in a row."""
    confidence: float = Field(default=0.97, ge=0.5, lt=1)
    """Confidence level of the one-sided upper and lower bounds on a skill's contribution."""
    patience: PositiveInt = 3
    """Minimum number of audits of a skill before it can be retired."""
    min_exposure: NonNegativeInt = 30
    """Minimum number of audit tasks that must have been shown a skill before it can be retired."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.retire > self.keep:
            raise ValueError("retire must not be above keep")
        return self


@dataclass(frozen=True)
class Evidence:
    audits: int
    contribution: float
    low: float
    high: float
    streak: int

    @classmethod
    def of(cls, measurements: Sequence[Measurement], settings: RuleSettings) -> Self:
        # Dividing by the weights' sum is the correction by 1 − decayⁿ of an average that starts at zero.
        weight = total = variance = 0.0
        streak, decay = 0, settings.decay
        for measurement in measurements:
            weight = decay * weight + 1
            total = decay * total + measurement.difference
            variance = decay**2 * variance + _variance(measurement)
            streak = streak + 1 if total / weight < settings.retire else 0
        mean, margin = total / weight, NormalDist().inv_cdf(settings.confidence) * math.sqrt(variance) / weight
        return cls(len(measurements), mean, mean - margin, mean + margin, streak)

    def __str__(self) -> str:
        bounds = f"bounds {points(self.low)} to {points(self.high)}"
        return f"Contribution {points(self.contribution)} points ({bounds}) over {counted(self.audits, 'audit')}"


def _variance(measurement: Measurement) -> float:
    """Estimate the paired difference's variance. Half a pair is added each way, so that ties do not make it zero."""
    disagreeing = measurement.helped + measurement.harmed + 1
    return (disagreeing - measurement.pairs * measurement.difference**2) / measurement.pairs**2


def verdict(evidence: Evidence, exposure: int, settings: RuleSettings) -> tuple[Operation, str]:
    keep = points(settings.keep)
    if evidence.contribution >= settings.keep:
        return "retain", f"{evidence}, which reaches {keep}."
    if settings.rule == "paper":
        if evidence.streak < settings.patience:
            return "hold", f"{evidence}: below {points(settings.retire)} for {evidence.streak} of {settings.patience}."
        finding = f"below {points(settings.retire)} at {counted(evidence.streak, 'audit')} in a row"
    else:
        if evidence.high >= settings.keep:
            return "hold", f"{evidence}: it may yet be worth {keep}."
        if evidence.audits < settings.patience:
            return "hold", f"{evidence}, and retiring takes {settings.patience}."
        finding = f"even the upper bound is below {keep}"
    if exposure < settings.min_exposure:
        return "hold", f"{evidence}: {finding}, but it was shown only {exposure} of {settings.min_exposure} times."
    return "retire", f"{evidence}: {finding}."


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
