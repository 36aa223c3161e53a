"""An audit's case about each skill, and what keeps skills that stand in for one another from all being retired."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ratchet.skills.audit import Audit, Unit
from ratchet.skills.bank import ANY, Estimate, Measurement, Operation
from ratchet.skills.evidence import Evidence, RuleSettings

MASKING_OVERLAP = 0.5
"""A skill that is shown on this share of another's tasks may be hiding what that one is worth."""


@dataclass
class Case:
    unit: Unit
    measurement: Measurement | None
    in_training: Estimate | None
    success: float
    """The success rate of the unit's tasks at this audit."""
    evidence: Evidence
    op: Operation
    reason: str

    def spare(self, why: str) -> None:
        self.op, self.reason = "hold", f"{self.reason} It stays: {why}."


def share_a_type(one: Unit, other: Unit) -> bool:
    return one[0].type == other[0].type != ANY


def share_tasks(audit: Audit, one: Unit, other: Unit) -> bool:
    return share_a_type(one, other) or max(audit.overlap(one, other), audit.overlap(other, one)) >= MASKING_OVERLAP


def retire_one_among_alike(worst_first: Sequence[Case], are_alike: Callable[[Unit, Unit], bool]) -> None:
    """Each of two redundant skills measures zero while the other is there. The worse goes, and the other waits."""
    going: list[Unit] = []
    for case in (case for case in worst_first if case.op == "retire"):
        if alike := next((other for other in going if are_alike(case.unit, other)), None):
            case.spare(f"{alike[0].id} is retired first, and may have masked it")
        else:
            going.append(case.unit)


def measure_afresh_beside(
    retired: Sequence[Unit], staying: Sequence[Unit], may_mask: Callable[[Unit, Unit], bool], rule: RuleSettings
) -> None:
    """A skill that seemed useless beside another may be needed now, so what was held against it lapses."""
    for unit in staying:
        estimates = unit[0].current_estimates
        doubted = estimates and Evidence.of(estimates, rule).contribution < rule.keep
        if doubted and any(may_mask(gone, unit) for gone in retired):
            for skill in unit:
                skill.outdate()
