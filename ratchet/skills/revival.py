"""Audits skills that earlier stages retired, and revives those that the policy needs again after forgetting."""

from collections.abc import Sequence

from ratchet.skills.audit import Audit, Unit, longest_unaudited
from ratchet.skills.bank import Skill
from ratchet.skills.evidence import Evidence, RuleSettings, points
from ratchet.skills.library import Library, StagePosition


def revivable(skills: Sequence[Skill], stage: str) -> list[Skill]:
    """Return the skills that earlier stages retired."""
    return [skill for skill in skills if _retired_in(skill) not in (None, stage)]


def audit_retired(
    library: Library, retired: Sequence[Unit], audit: Audit, rule: RuleSettings, slots: int, position: StagePosition
) -> None:
    waiting = longest_unaudited([unit for unit in retired if audit.routed(unit)], library.decisions)
    # A skill that failed its trial gets another chance only in a slot that no other needs.
    waiting.sort(key=lambda unit: unit[0].is_unproven)
    # All are measured before any comes back, so that they are measured against the same set.
    for unit, measurement in [(unit, found) for unit in waiting[:slots] if (found := audit.measure(unit))]:
        evidence = Evidence.of([*unit[0].current_estimates, measurement.estimate], rule)
        needed = evidence.low >= rule.keep
        outcome = "it is revived: the lower bound reaches" if needed else "it stays retired: the lower bound misses"
        reason = f"{evidence} since it was retired, and {outcome} {points(rule.keep)}."
        library.record(unit, position, "retain" if needed else "hold", reason, measurement, evidence.contribution)


def _retired_in(skill: Skill) -> str | None:
    """Return the stage that retired the skill, or None if it is active or the user switched it off."""
    changes = [decision for decision in skill.history if decision.op == "retire" or decision.revived]
    return changes[-1].stage if changes and not skill.active else None
