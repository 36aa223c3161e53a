"""Audits skills that earlier stages retired, and revives those that the policy needs again after forgetting."""

from ratchet.skills.audit import Audit, AuditSettings, PlayEpisodes, longest_unaudited, units
from ratchet.skills.bank import Skill
from ratchet.skills.evidence import Evidence, RuleSettings, points
from ratchet.skills.library import Library, StagePosition


def audit_retired(
    library: Library,
    env: str,
    play: PlayEpisodes,
    settings: AuditSettings,
    rule: RuleSettings,
    slots: int,
    position: StagePosition,
) -> None:
    retired = [skill for skill in library.bank.of(env) if _retired_in(skill) not in (None, position.stage)]
    if not (retired and slots):
        return
    audit = Audit(library, env, play, settings, position)
    waiting = longest_unaudited([unit for unit in units(retired) if audit.routed(unit)], library.decisions)
    # All are measured before any comes back, so that they are measured against the same set.
    for result in list(filter(None, map(audit.measure, waiting[:slots]))):
        evidence = Evidence.of([*result.unit[0].current_measurements, result.measurement], rule)
        needed = evidence.low >= rule.keep
        outcome = "it is revived: the lower bound reaches" if needed else "it stays retired: the lower bound misses"
        reason = f"{evidence} since it was retired, and {outcome} {points(rule.keep)}."
        library.record(
            result.unit, position, "retain" if needed else "hold", reason, result.measurement, evidence.contribution
        )


def _retired_in(skill: Skill) -> str | None:
    """Return the stage that retired the skill, or None if it is active or the user switched it off."""
    changes = [decision for decision in skill.history if decision.op == "retire" or decision.revived]
    return changes[-1].stage if changes and not skill.active else None
