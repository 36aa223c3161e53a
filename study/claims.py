"""The claims, each as one difference with a direction. Those marked † were added after their arms were compared."""

from collections.abc import Mapping
from dataclasses import dataclass

from ratchet.results.comparison import ACC, FORGETTING, NEW_TASKS, Difference
from ratchet.results.intervals import LEVEL
from study.evidence import DRIFT, TURNS, WITHHELD, Experiment, holm, p_value

SHOWN, REVERSED, BOUNDED = "shown", "reversed", "bounded"
_ALFWORLD = "alfworld"


@dataclass(frozen=True)
class Claim:
    source: str
    text: str
    experiment: str
    arm: str
    against: str
    measure: str
    direction: int = 1
    """The sign that it gives the arm's value less the other's."""
    effect: str = "gain"
    """What the verdict calls a difference in the claim's direction."""


CLAIMS = (
    Claim("TSRL", "It learns new tasks better than GRPO", "chain", "tsrl", "grpo", NEW_TASKS),
    Claim("TSRL", "… and than SFT", "chain", "tsrl", "sft", NEW_TASKS),
    Claim("TSRL", "… and than SFT→GRPO", "chain", "tsrl", "sft-grpo", NEW_TASKS),
    Claim("TSRL", "SFT forgets more than GRPO", "chain", "sft", "grpo", FORGETTING, effect="excess"),
    Claim("TSRL", "TSRL forgets less than GRPO †", "chain", "tsrl", "grpo", FORGETTING, -1),
    Claim("TSRL", "It forgets less than SFT †", "chain", "tsrl", "sft", FORGETTING, -1),
    Claim("TSRL", "… and than SFT→GRPO", "chain", "tsrl", "sft-grpo", FORGETTING, -1),
    Claim("TSRL", "… and from WebShop to ALFWorld too", "reversed", "tsrl", "sft-grpo", FORGETTING, -1),
    Claim("TSRL", "It drifts less than SFT→GRPO", "chain", "tsrl", "sft-grpo", DRIFT, -1),
    Claim("TSRL", "It ends above joint training", "reversed", "tsrl", "joint", ACC),
    Claim("TSRL", "… and above LUFFY", "reversed", "tsrl", "luffy", ACC),
    Claim("TSRL", "It beats iterative SFT", "alfworld", "tsrl", "iterative", _ALFWORLD),
    Claim("TSRL", "It does better on DAPO than on GRPO", "alfworld", "dapo-tsrl", "tsrl", _ALFWORLD),
    Claim("SLIM", "It beats GRPO", "alfworld", "slim", "grpo", _ALFWORLD),
    Claim("SLIM", "… even with its skills withheld", "alfworld", "slim", "grpo", WITHHELD),
    Claim("SLIM", "… and from a corrupted bank", "alfworld", "corrupted", "grpo", _ALFWORLD),
    Claim("SLIM", "… and from an empty one", "alfworld", "empty", "grpo", _ALFWORLD),
    Claim("SLIM", "It beats a bank that only grows", "alfworld", "slim", "accumulate", _ALFWORLD),
    Claim("SLIM", "… and one that only shrinks", "alfworld", "slim", "withdraw", _ALFWORLD),
    Claim("SLIM", "Writing new skills helps", "alfworld", "slim", "no-expand", _ALFWORLD),
    Claim("TRIAGE", "It beats GRPO", "alfworld", "triage", "grpo", _ALFWORLD),
    Claim("TRIAGE", "Punishing regression helps", "alfworld", "triage", "lenient", _ALFWORLD),
    Claim("TRIAGE", "Shuffled roles are worse than no judge", "alfworld", "shuffled", "grpo", _ALFWORLD, -1, "loss"),
    Claim("TRIAGE", "TRIAGE's won episodes are shorter than GRPO's", "alfworld", "triage", "grpo", TURNS, -1),
    Claim("Ratchet", "TRIAGE beats a scalar from the same judge", "alfworld", "triage", "scalar", _ALFWORLD),
    Claim("Ratchet", "… and shuffled roles", "alfworld", "triage", "shuffled", _ALFWORLD),
    Claim("Ratchet", "The guard cuts TSRL's forgetting", "chain", "guarded", "tsrl", FORGETTING, -1),
)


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


def findings(experiments: Mapping[str, Experiment]) -> list[Finding]:
    tested = {
        claim: difference
        for claim in CLAIMS
        if (own := experiments.get(claim.experiment))
        and (difference := own.difference(claim.arm, claim.against, claim.measure))
    }
    return judge(tested, len(CLAIMS) - len(tested))
