"""The claims, each as one difference with a direction, and how they are decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.results.comparison import ACC, FORGETTING, Difference
from ratchet.results.intervals import LEVEL
from ratchet.results.power import seeds_needed
from study.evidence import BASE_LOSS, TURNS, Experiment, holm, p_value

SHOWN, REVERSED, BOUNDED = "shown", "reversed", "bounded"
_ALFWORLD = "alfworld"
# The papers report gains of about these sizes or more.
SIZES = {ACC: 0.05, _ALFWORLD: 0.05, FORGETTING: 0.03, TURNS: 1.0}
"""For each measure, the least difference that the study is meant to show."""


@dataclass(frozen=True)
class Claim:
    text: str
    experiment: str
    arm: str
    against: str
    measure: str
    direction: int = 1
    """The sign that it gives the arm's value less the other's."""

    def difference(self, experiments: Mapping[str, Experiment]) -> Difference | None:
        own = experiments.get(self.experiment)
        return own.difference(self.arm, self.against, self.measure) if own else None


CLAIMS = (
    Claim("TSRL ends the chain above GRPO", "chain", "tsrl", "grpo", ACC),
    Claim("TSRL forgets less than SFT→GRPO", "chain", "tsrl", "sft-grpo", FORGETTING, -1),
    Claim("TSRL wins more with δ = 0 than with δ = 0.5", "alfworld", "tsrl", "eager", _ALFWORLD),
    Claim("TSRL wins more with annealing than with a fixed λ", "alfworld", "tsrl", "fixed", _ALFWORLD),
    Claim("TRIAGE wins more than GRPO", "alfworld", "triage", "grpo", _ALFWORLD),
    Claim("TRIAGE wins in fewer turns than GRPO", "alfworld", "triage", "grpo", TURNS, -1),
    Claim("SLIM wins more than GRPO", "alfworld", "slim", "grpo", _ALFWORLD),
    Claim("Live replay forgets less than no retention", "chain", "live", "tsrl", FORGETTING, -1),
)
SMALL_CLAIMS = (
    Claim("TSRL forgets less of earlier tasks than SFT→GRPO", "small", "tsrl", "sft-grpo", FORGETTING, -1),
    Claim("TSRL forgets less of the base than SFT→GRPO", "small", "tsrl", "sft-grpo", BASE_LOSS, -1),
    Claim("TSRL forgets less of earlier tasks than GRPO", "small", "tsrl", "grpo", FORGETTING, -1),
    Claim("TSRL forgets less of the base than GRPO", "small", "tsrl", "grpo", BASE_LOSS, -1),
)
"""TSRL's claim on forgetting again, for a pretrained model. These are decided apart from the others."""
STRICTEST = 1 - (1 - LEVEL) / len(CLAIMS)
"""The level of the first step of Holm's procedure."""


@dataclass(frozen=True)
class Finding:
    claim: Claim
    difference: Difference
    holm_p: float
    bound: float | None
    """The largest effect in the claim's direction that the runs leave possible. None if it is shown or reversed."""

    @property
    def verdict(self) -> str:
        if self.bound is not None:
            return BOUNDED
        return SHOWN if self.difference.change * self.claim.direction > 0 else REVERSED


def judge(tested: Mapping[Claim, Difference], untested: int = 0) -> list[Finding]:
    """Decide the claims together by Holm's procedure, and bound each one that it leaves undecided.

    A bound is the end of the interval at the level at which the procedure stopped, so it is never below zero. Claims
    that are still `untested` count as undecided, or an unfinished study would show more than the finished one.
    """
    adjusted = holm([*map(p_value, tested.values()), *[1.0] * untested])
    undecided = sum(p > 1 - LEVEL for p in adjusted)

    def finding(claim: Claim, difference: Difference, p: float) -> Finding:
        if p <= 1 - LEVEL:
            return Finding(claim, difference, p, None)
        margin = float(difference.variance.half_width(1 - (1 - LEVEL) / undecided))
        return Finding(claim, difference, p, difference.change * claim.direction + margin)

    return [finding(claim, tested[claim], p) for claim, p in zip(tested, adjusted[: len(tested)], strict=True)]


def findings(claims: Sequence[Claim], experiments: Mapping[str, Experiment]) -> list[Finding]:
    tested = {claim: difference for claim in claims if (difference := claim.difference(experiments))}
    return judge(tested, len(claims) - len(tested))


def seeds_to_decide(on_pilot: Difference) -> int | None:
    """Return the seeds that would show a difference of its measure's size, even if no other claim were decided."""
    return seeds_needed(on_pilot.variance, SIZES[on_pilot.measure], STRICTEST)
