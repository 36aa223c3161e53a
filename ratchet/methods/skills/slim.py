"""SLIM: measure what each skill adds, and retain it, retire it, or write another where it falls short."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt

from ratchet.common.seeds import generator
from ratchet.methods.kind_settings import Needs
from ratchet.methods.skills.growing import GrowingSettings, GrowingSkills
from ratchet.skills.audit import Audit, AuditResult, PlayEpisodes, longest_unaudited, units
from ratchet.skills.bank import ANY, GENERAL, Operation
from ratchet.skills.evidence import Evidence, RuleSettings, verdict
from ratchet.skills.expansion import SkillGap
from ratchet.skills.library import Library, StagePosition
from ratchet.skills.revival import audit_retired
from ratchet.training.stage import Kind

RANDOM_RETIRE, RANDOM_EXPAND = 0.2, 0.1
MASKING_OVERLAP = 0.5
"""A skill that is shown on this share of another's tasks may be hiding what that one is worth."""


class SlimSettings(GrowingSettings, RuleSettings):
    kind: Literal["slim"] = "slim"
    busiest: NonNegativeInt = 4
    """Each audit measures the general skills, and this many of the skills that are retrieved most."""
    overdue: NonNegativeInt = 1
    """Each audit also measures this many of the skills that have waited longest for one."""
    revival: NonNegativeInt = 2
    """In each environment, an audit also measures this many of the skills that earlier stages retired."""
    ablation: Literal["none", "no_retire", "no_expand", "random_audit", "fixed_size"] = "none"
    """Leaves out or replaces one part of the method."""

    def build_with(self, library: Library) -> Kind:
        return Slim(self, library)

    def needs(self) -> Needs:
        return Needs(validation_tasks=True, earlier_envs=bool(self.revival))


@dataclass
class _Case:
    result: AuditResult
    evidence: Evidence
    op: Operation
    reason: str

    def spare(self, why: str) -> None:
        self.op, self.reason = "hold", f"{self.reason} It stays: {why}."


class Slim(GrowingSkills):
    def __init__(self, settings: SlimSettings, library: Library) -> None:
        super().__init__(settings, library)
        self.settings = settings

    def audit(self, play: PlayEpisodes, position: StagePosition, may_expand: bool) -> None:
        settings, library = self.settings, self.library
        audit = Audit(library, library.env, play, settings.audit, position)
        success_by_type = audit.success_by_type()
        cases = [self._judge(result, position) for result in self._measure(audit)]
        _one_retirement_among_alike(cases, audit)
        gaps = list(self._gaps(cases, success_by_type, position)) if may_expand else []
        if settings.ablation == "fixed_size":
            self._exchange(cases, gaps, audit, position, may_expand)
        elif settings.ablation != "no_expand":
            self.expander.expand_some(gaps, position)
        for case in cases:
            result = case.result
            library.record(result.unit, position, case.op, case.reason, result.measurement, case.evidence.contribution)
        self._measure_afresh_beside([case for case in cases if case.op == "retire"], audit)
        for env in library.envs:
            audit_retired(library, env, play, settings.audit, settings, settings.revival, position)

    def _measure(self, audit: Audit) -> list[AuditResult]:
        active, retrievals = units(self.library.bank.active(self.library.env)), audit.retrievals()
        used = [unit for unit in active if unit[0].type != GENERAL and retrievals[unit[0].id]]
        chosen = [unit for unit in active if unit[0].type == GENERAL]
        chosen += sorted(used, key=lambda unit: -retrievals[unit[0].id])[: self.settings.busiest]
        waiting = [unit for unit in active if unit not in chosen and audit.routed(unit)]
        chosen += longest_unaudited(waiting, self.library.decisions)[: self.settings.overdue]
        return list(filter(None, map(audit.measure, chosen)))

    def _judge(self, result: AuditResult, position: StagePosition) -> _Case:
        settings, skill = self.settings, result.unit[0]
        evidence = Evidence.of([*skill.current_measurements, result.measurement], settings)
        case = _Case(result, evidence, *verdict(evidence, skill.exposure, settings))
        if settings.ablation == "random_audit":
            case.op = "retire" if generator(position, "retire", skill.id).random() < RANDOM_RETIRE else "hold"
            case.reason = f"By lot. {evidence}."
        elif settings.ablation == "no_retire" and case.op == "retire":
            case.spare("this ablation retires nothing")
        return case

    def _gaps(
        self, cases: Sequence[_Case], success_by_type: dict[str, float], position: StagePosition
    ) -> Iterator[SkillGap]:
        """Weak skills, the weakest first, and then weak task types that no skill serves."""
        experience, limits = self.expander.experience, self.settings.expansion
        by_lot = self.settings.ablation == "random_audit"
        for case in sorted(cases, key=lambda case: case.result.measurement.success):
            skill, success = case.result.unit[0], case.result.measurement.success
            if by_lot:
                if generator(position, "expand", skill.id).random() < RANDOM_EXPAND:
                    yield SkillGap(experience.failures_with(skill), f"By lot, for {skill.id}.", skill)
            elif success < limits.below_success and case.evidence.contribution < self.settings.keep:
                failures = experience.failures_with(skill)
                if len(failures) >= limits.min_failures:
                    yield SkillGap.measured(f"the tasks shown {skill.id}", success, failures, skill)
        for name, success in () if by_lot else sorted(success_by_type.items(), key=lambda pair: pair[1]):
            failures = experience.unaided_failures(name)
            if success < limits.below_success and len(failures) >= limits.min_failures:
                yield SkillGap.measured(f"the task type {name}", success, failures)

    def _exchange(
        self, cases: Sequence[_Case], gaps: Sequence[SkillGap], audit: Audit, position: StagePosition, may_expand: bool
    ) -> None:
        """A skill leaves only for a new one, and a new one pushes out the least useful of those audited."""
        doubted = [case for case in cases if len(case.result.unit) == 1 and case.op != "retain"]
        single: list[_Case] = []
        for case in sorted(doubted, key=lambda case: (case.op != "retire", case.evidence.contribution)):
            if not any(_are_alike(case.result, other.result, audit) for other in single):
                single.append(case)
        due = [case.result.unit[0] for case in single if case.op == "retire"]
        failures_with = self.expander.experience.failures_with
        refills = [SkillGap(failures_with(skill), f"To replace {skill.id}.", skill) for skill in due if may_expand]
        written = self.expander.expand_some([*refills, *gaps], position, limit=len(single))
        for case in cases:
            if case in single[: len(written)]:
                case.op, case.reason = "retire", f"{case.evidence}. It makes room for a new skill."
            elif case.op == "retire":
                case.spare("the bank's size is fixed, and nothing was written to replace it")

    def _measure_afresh_beside(self, retired: Sequence[_Case], audit: Audit) -> None:
        """A skill that seemed useless beside another may be needed now, so what was held against it lapses."""
        for unit in units(self.library.bank.active(self.library.env)) if retired else ():
            tasks, measured = list(audit.routed(unit)), unit[0].current_measurements
            doubted = tasks and measured and Evidence.of(measured, self.settings).contribution < self.settings.keep
            if doubted and any(audit.overlap(tasks, case.result.unit) >= MASKING_OVERLAP for case in retired):
                for skill in unit:
                    skill.outdate()


def _one_retirement_among_alike(cases: Sequence[_Case], audit: Audit) -> None:
    """Each of two redundant skills measures zero while the other is there. The worse goes, and the other waits."""
    going: list[AuditResult] = []
    for case in sorted((case for case in cases if case.op == "retire"), key=lambda case: case.evidence.high):
        result = case.result
        if alike := next((other for other in going if _are_alike(result, other, audit)), None):
            case.spare(f"{alike.unit[0].id} is retired first, and may have masked it")
        else:
            going.append(result)


def _are_alike(one: AuditResult, other: AuditResult, audit: Audit) -> bool:
    overlap = max(audit.overlap(one.tasks, other.unit), audit.overlap(other.tasks, one.unit))
    return one.unit[0].type == other.unit[0].type != ANY or overlap >= MASKING_OVERLAP
