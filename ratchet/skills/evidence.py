"""Turns a skill's audits into an estimate of its contribution, and decides whether to retain or retire it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from ratchet.common.settings import Settings
from ratchet.skills.bank import Estimate, Operation

TELLING_SUCCESS = 0.25
"""Below this success rate no skill can add much yet, so a skill must be shown to add even less before it is retired."""


class RuleSettings(Settings):
    rule: Literal["confidence", "paper"] = "confidence"
    """The rule for retiring a skill. `confidence` uses bounds, token costs and trials, and `paper` is SLIM's rule."""
    decay: float = Field(default=0.9, ge=0, le=1)
    """Decay of the moving average that gives a skill's contribution. A higher value weighs older audits more."""
    keep: float = 0.03
    """A skill is retained if its contribution, the gain in success rate from showing it, less its cost reaches this."""
    retire: float = 0.001
    """A skill can be retired only while its contribution less its cost is below this."""
    token_cost: NonNegativeFloat = 0.0002
    """The success rate that each of a skill's prompt tokens costs. At 0.0002, 50 tokens must add one point. A
    skill never costs more than `keep`, so one that clearly helps stays, however long it is."""
    confidence: float = Field(default=0.97, ge=0.5, lt=1)
    """Confidence level of the one-sided upper and lower bounds on a skill's contribution."""
    trial_confidence: float = Field(default=0.9, ge=0.5, lt=1)
    """A newly written skill stays only if it is worth more than its cost with this confidence."""
    patience: PositiveInt = 3
    """Number of audits before a skill that does no clear harm can be retired. It is also the length of a trial."""
    min_exposure: NonNegativeInt = 30
    """Minimum number of measured episodes that must have been shown a skill before it can be retired."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.retire > self.keep:
            raise ValueError("retire must not be above keep")
        return self

    def cost(self, tokens: int) -> float:
        return min(tokens * self.token_cost, max(self.keep, 0))


@dataclass(frozen=True)
class Evidence:
    audits: int
    contribution: float
    error: float
    """The standard error of the contribution."""
    low: float
    high: float
    success: float
    streak: int
    """Number of audits in a row, up to the last, after which the contribution was below `retire`."""

    @classmethod
    def of(cls, estimates: Sequence[Estimate], settings: RuleSettings) -> Self:
        # Dividing by the weights' sum is the correction by 1 − decayⁿ of an average that starts at zero.
        weight = total = wins = variance = 0.0
        streak, decay = 0, settings.decay
        for one in estimates:
            size = 1 if settings.rule == "paper" else one.episodes
            weight = decay * weight + size
            total = decay * total + size * one.difference
            wins = decay * wins + size * one.success
            variance = decay**2 * variance + size**2 * one.variance
            streak = streak + 1 if total / weight < settings.retire else 0
        mean, error = total / weight, math.sqrt(variance) / weight
        margin = NormalDist().inv_cdf(settings.confidence) * error
        return cls(len(estimates), mean, error, mean - margin, mean + margin, wins / weight, streak)

    @property
    def shows_harm(self) -> bool:
        return self.high < 0

    def shows_help(self, tokens: int, settings: RuleSettings) -> bool:
        """Whether the skill is worth more than its cost, with the confidence that a trial asks for."""
        return self.contribution - NormalDist().inv_cdf(settings.trial_confidence) * self.error > settings.cost(tokens)

    def __str__(self) -> str:
        bounds = f"bounds {points(self.low)} to {points(self.high)}"
        return f"Contribution {points(self.contribution)} points ({bounds}) over {counted(self.audits, 'audit')}"


def verdict(evidence: Evidence, exposure: int, tokens: int, settings: RuleSettings) -> tuple[Operation, str]:
    """Decide about a skill that is not on trial."""
    is_paper = settings.rule == "paper"
    op, reason = _by_the_paper(evidence, settings) if is_paper else _by_confidence(evidence, tokens, settings)
    if op == "retire" and exposure < settings.min_exposure:
        return "hold", f"{reason} It stays, since it was shown only {exposure} of {settings.min_exposure} times."
    return op, reason


def _by_the_paper(evidence: Evidence, settings: RuleSettings) -> tuple[Operation, str]:
    if evidence.contribution >= settings.keep:
        return "retain", f"{evidence}, which reaches {points(settings.keep)}."
    if evidence.streak < settings.patience:
        return "hold", f"{evidence}: below {points(settings.retire)} for {evidence.streak} of {settings.patience}."
    return "retire", f"{evidence}: below {points(settings.retire)} at {counted(evidence.streak, 'audit')} in a row."


def _by_confidence(evidence: Evidence, tokens: int, settings: RuleSettings) -> tuple[Operation, str]:
    cost = settings.cost(tokens)
    worth_keeping = settings.keep + cost
    if evidence.contribution >= worth_keeping:
        return "retain", f"{evidence}, which reaches {points(worth_keeping)}."
    if evidence.contribution - cost >= settings.retire:
        return "hold", f"{evidence}, which pays for its {counted(tokens, 'token')}."
    if evidence.shows_harm:
        return "retire", f"{evidence}: it does harm."
    if evidence.high >= worth_keeping * min(1, evidence.success / TELLING_SUCCESS):
        return "hold", f"{evidence}: it may yet be worth {points(worth_keeping)}."
    if evidence.audits < settings.patience:
        return "hold", f"{evidence}, and retiring takes {settings.patience}."
    return "retire", f"{evidence}: it does not pay for its {counted(tokens, 'token')}."


def trial_verdict(
    evidence: Evidence, exposure: int, tokens: int, is_last: bool, settings: RuleSettings
) -> tuple[Operation, str]:
    """Decide about a newly written skill, which stays only if it is measured to help before its trial ends."""
    if evidence.shows_help(tokens, settings):
        return "retain", f"{evidence}: it has passed its trial."
    is_complete = evidence.audits >= settings.patience and exposure >= settings.min_exposure
    if evidence.shows_harm or is_last or is_complete:
        return "retire", f"{evidence}: its trial has not shown that it helps."
    return "hold", f"{evidence}: its trial goes on."


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
