"""One of SLIM's audits from start to end: what is measured, which skills go, and where new ones are written."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from ratchet.common.seeds import generator
from ratchet.skills.audit import Audit, AuditRound, AuditSettings, Unit, longest_unaudited, units
from ratchet.skills.bank import GENERAL, Estimate, Measurement, Skill, pooled
from ratchet.skills.cases import (
    MASKING_OVERLAP,
    Case,
    measure_afresh_beside,
    retire_one_among_alike,
    share_a_type,
    share_tasks,
)
from ratchet.skills.evidence import Evidence, RuleSettings, trial_verdict, verdict
from ratchet.skills.expansion import Expander, SkillGap
from ratchet.skills.library import Library
from ratchet.skills.revival import audit_retired, revivable
from ratchet.skills.withholding import Findings

RANDOM_RETIRE, RANDOM_EXPAND = 0.2, 0.1


class LifecycleSettings(RuleSettings):
    estimator: Literal["withholding", "leave_one_out"] | None = None
    """`withholding` measures every skill in the training episodes, and `leave_one_out` is the paper's audit. With
    null it is `withholding`, unless `rule` is `paper`."""
    busiest: NonNegativeInt = 4
    """An audit with no training episodes to go by measures the general skills, and this many of the most retrieved."""
    overdue: NonNegativeInt = 1
    """Such an audit also measures this many of the skills that have waited longest for one."""
    extra_episodes: NonNegativeFloat = 0.3
    """Under `withholding`, the most that validation pairs for skills in doubt add to the training episodes, as a share.
    Unless it is 0, one skill always gets its pairs."""
    revival: NonNegativeInt = 2
    """In each environment, an audit also measures this many of the skills that earlier stages retired."""
    ablation: Literal["none", "no_retire", "no_expand", "random_audit", "fixed_size"] = "none"
    """Leaves out or replaces one part of the method."""

    @property
    def withholds(self) -> bool:
        return self.estimator == "withholding" if self.estimator else self.rule != "paper"

    @property
    def holds_trials(self) -> bool:
        return self.rule == "confidence" and self.ablation in ("none", "no_expand")


class Review:
    def __init__(
        self, library: Library, expander: Expander, settings: LifecycleSettings, pairs: AuditSettings, due: AuditRound
    ) -> None:
        self._library, self._expander, self._settings, self._due = library, expander, settings, due
        self._audit_of = partial(Audit, library, play=due.play, settings=pairs, position=due.position)
        self._audit = self._audit_of(library.env)
        self._are_alike = partial(share_tasks, self._audit)

    def carry_out(self, findings: Findings) -> None:
        settings, library, due = self._settings, self._library, self._due
        in_training = {name: fmean(outcomes) for name, outcomes in findings.outcomes_by_type.items()}
        success_by_type = in_training or self._audit.success_by_type()
        cases = self._cases(findings)
        self._spare_the_memorised(cases)
        retire_one_among_alike(self._maskable(cases), self._are_alike)
        gaps = [] if due.is_last else list(self._gaps(cases, success_by_type))
        if settings.ablation == "fixed_size":
            self._exchange(cases, gaps)
        for case in cases:
            found = (case.measurement, case.evidence.contribution, case.in_training)
            library.record(case.unit, due.position, case.op, case.reason, *found)
        if due.is_last:
            untried = list(filter(self._is_on_trial, library.bank.active(library.env)))
            library.record(untried, due.position, "retire", "The stage has ended before its trial could measure it.")
        retired = [case.unit for case in self._maskable(cases) if case.op == "retire"]
        measure_afresh_beside(retired, self._active_units(), self._may_have_masked, settings)
        if settings.ablation not in ("no_expand", "fixed_size"):
            self._expander.expand_some(gaps, due.position, with_trials=settings.holds_trials)
        for env in library.envs if settings.revival else ():
            if earlier := units(revivable(library.bank.of(env), due.position.stage), not settings.withholds):
                audit_retired(library, earlier, self._audit_of(env), settings, settings.revival, due.position)

    def _active_units(self) -> list[Unit]:
        return units(self._library.bank.active(self._library.env), general_together=not self._settings.withholds)

    def _is_on_trial(self, skill: Skill) -> bool:
        return self._settings.holds_trials and skill.is_unproven

    def _cases(self, findings: Findings) -> list[Case]:
        active, trained = self._active_units(), {name: tally.estimate for name, tally in findings.skills.items()}
        for unit in active:
            unit[0].exposure += findings.skills[unit[0].id].shown if unit[0].id in trained else 0
        played = sum(map(len, findings.outcomes_by_type.values()))
        paired = self._least_certain(active, trained, played) if played else self._papers_choice(active)
        measured = {unit[0].id: self._audit.measure(unit) for unit in paired}
        cases = (self._judge(unit, measured.get(unit[0].id), trained.get(unit[0].id)) for unit in active)
        return list(filter(None, cases))

    def _papers_choice(self, active: Sequence[Unit]) -> list[Unit]:
        retrievals = self._audit.retrievals()
        chosen = [unit for unit in active if unit[0].type == GENERAL or self._is_on_trial(unit[0])]
        used = [unit for unit in active if unit not in chosen and retrievals[unit[0].id]]
        chosen += sorted(used, key=lambda unit: -retrievals[unit[0].id])[: self._settings.busiest]
        waiting = [unit for unit in active if unit not in chosen and self._audit.routed(unit)]
        return chosen + longest_unaudited(waiting, self._library.decisions)[: self._settings.overdue]

    def _least_certain(self, active: Sequence[Unit], trained: Mapping[str, Estimate], played: int) -> list[Unit]:
        """Choose the skills that training has not measured, and then those in doubt that pairs say most about."""
        pairs = {unit[0].id: len(self._audit.routed(unit)) for unit in active}
        so_far = [(unit, self._judge(unit, None, trained.get(unit[0].id))) for unit in active if pairs[unit[0].id]]
        unmeasured = longest_unaudited([unit for unit, case in so_far if not case], self._library.decisions)
        held = [case for _, case in so_far if case and case.op == "hold"]
        held.sort(key=lambda case: -(case.evidence.error**2) * pairs[case.unit[0].id])
        going = [case.unit for _, case in so_far if case and self._needs_held_out_evidence(case)]
        going = longest_unaudited(going, self._library.decisions)
        in_turn, budget = [*unmeasured, *going, *(case.unit for case in held)], self._settings.extra_episodes * played
        affordable = sum(spent <= budget for spent in accumulate(2 * pairs[unit[0].id] for unit in in_turn))
        return in_turn[: max(affordable, bool(budget))]

    def _judge(self, unit: Unit, measurement: Measurement | None, in_training: Estimate | None) -> Case | None:
        if not (found := pooled(measurement, in_training)):
            return None
        settings, skill, due = self._settings, unit[0], self._due
        evidence = Evidence.of([*skill.current_estimates, found], settings)
        tokens = self._tokens(unit)
        if self._is_on_trial(skill):
            op, reason = trial_verdict(evidence, skill.exposure, tokens, due.is_last, settings)
        else:
            op, reason = verdict(evidence, skill.exposure, tokens, settings)
        case = Case(unit, measurement, in_training, found.success, evidence, op, reason)
        if settings.ablation == "random_audit":
            case.op = "retire" if generator(due.position, "retire", skill.id).random() < RANDOM_RETIRE else "hold"
            case.reason = f"By lot. {evidence}."
        elif settings.ablation == "no_retire" and case.op == "retire":
            case.spare("this ablation retires nothing")
        return case

    def _tokens(self, unit: Unit) -> int:
        return sum(map(self._due.count_tokens, self._library.lines(unit)))

    def _needs_held_out_evidence(self, case: Case) -> bool:
        """A policy that knows its training tasks by heart needs no skill there, though it may need one on new tasks."""
        is_in_doubt = case.op == "retire" and not case.evidence.shows_harm and self._settings.ablation != "random_audit"
        return is_in_doubt and self._due.repeats_tasks and case.in_training is not None

    def _spare_the_memorised(self, cases: Sequence[Case]) -> None:
        for case in filter(self._needs_held_out_evidence, cases):
            held_out = [*case.unit[0].current_pairs, *([case.measurement.estimate] if case.measurement else [])]
            if held_out and Evidence.of(held_out, self._settings).shows_help(self._tokens(case.unit), self._settings):
                case.op, case.reason = "retain", f"{case.evidence}, but on validation tasks alone it helps."
            elif not case.measurement and self._audit.routed(case.unit):
                case.spare("the training tasks have repeated, so it waits for validation pairs")

    def _maskable(self, cases: Sequence[Case]) -> list[Case]:
        """List, in the order in which they may go, the skills whose use another skill could be hiding."""
        open_cases = sorted(
            (one for one in cases if not self._is_on_trial(one.unit[0])), key=lambda case: case.evidence.high
        )
        if not self._settings.withholds:
            return open_cases
        # A general skill shares its tasks with every other, so it would hold them all up if it went first.
        harmless = (case for case in open_cases if not case.evidence.shows_harm)
        return sorted(harmless, key=lambda case: case.unit[0].type == GENERAL)

    def _may_have_masked(self, gone: Unit, unit: Unit) -> bool:
        """Withholding has sometimes shown each skill without the other, so there less of the evidence lapses."""
        if self._is_on_trial(unit[0]):
            return False
        if self._settings.withholds:
            return share_a_type(gone, unit)
        return self._audit.overlap(unit, gone) >= MASKING_OVERLAP

    def _gaps(self, cases: Sequence[Case], success_by_type: Mapping[str, float]) -> Iterator[SkillGap]:
        """Weak skills, the weakest first, and then weak task types that no skill serves."""
        experience, limits = self._expander.experience, self._expander.settings
        by_lot = self._settings.ablation == "random_audit"
        for case in sorted(cases, key=lambda case: case.success):
            skill, failures = case.unit[0], experience.failures_with(case.unit[0])
            is_weak = case.success < limits.below_success and case.evidence.contribution < self._settings.keep
            if by_lot:
                if generator(self._due.position, "expand", skill.id).random() < RANDOM_EXPAND:
                    yield SkillGap(failures, f"By lot, for {skill.id}.", skill)
            elif is_weak and len(failures) >= limits.min_failures:
                yield SkillGap.measured(f"the tasks shown {skill.id}", case.success, failures, skill)
        for name, success in () if by_lot else sorted(success_by_type.items(), key=lambda pair: pair[1]):
            failures = experience.unaided_failures(name)
            if success < limits.below_success and len(failures) >= limits.min_failures:
                yield SkillGap.measured(f"the task type {name}", success, failures)

    def _exchange(self, cases: Sequence[Case], gaps: Sequence[SkillGap]) -> None:
        """A skill leaves only for a new one, and a new one pushes out the least useful of those audited."""
        doubted = [case for case in cases if len(case.unit) == 1 and case.op != "retain"]
        single: list[Case] = []
        for case in sorted(doubted, key=lambda case: (case.op != "retire", case.evidence.contribution)):
            if not any(self._are_alike(case.unit, other.unit) for other in single):
                single.append(case)
        leaving = [case.unit[0] for case in single if case.op == "retire" and not self._due.is_last]
        failures_with = self._expander.experience.failures_with
        refills = [SkillGap(failures_with(skill), f"To replace {skill.id}.", skill) for skill in leaving]
        written = self._expander.expand_some([*refills, *gaps], self._due.position, limit=len(single))
        for case in cases:
            if case in single[: len(written)]:
                case.op, case.reason = "retire", f"{case.evidence}. It makes room for a new skill."
            elif case.op == "retire":
                case.spare("the bank's size is fixed, and nothing was written to replace it")
