"""A baseline after SkillRL: write skills for the task types that fail, and never remove one."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ratchet.methods.kind_settings import Needs
from ratchet.methods.skills.growing import GrowingSettings, GrowingSkills
from ratchet.skills.audit import Audit, AuditRound
from ratchet.skills.bank import RetrievalSettings
from ratchet.skills.expansion import ExpansionSettings, SkillGap
from ratchet.skills.experience import EPISODES_PER_TYPE
from ratchet.skills.library import Library
from ratchet.training.stage import Kind


class WideRetrieval(RetrievalSettings):
    top_k: NonNegativeInt = 6


class EagerExpansion(ExpansionSettings):
    min_failures: int = Field(default=1, ge=1, le=EPISODES_PER_TYPE)
    per_audit: PositiveInt = 3


class AccumulateSettings(GrowingSettings):
    kind: Literal["accumulate"] = "accumulate"
    retrieval: WideRetrieval = WideRetrieval()
    expansion: EagerExpansion = EagerExpansion()

    def build_with(self, library: Library) -> Kind:
        return Accumulate(self, library)

    def needs(self) -> Needs:
        return Needs(validation_tasks=True, episodes=True)


class Accumulate(GrowingSkills):
    def __init__(self, settings: AccumulateSettings, library: Library) -> None:
        super().__init__(settings, library)
        self.settings = settings

    def audit(self, due: AuditRound) -> None:
        if due.is_last:
            return
        limits, failures = self.settings.expansion, self.expander.experience.failures
        by_type = Audit(self.library, self.library.env, due.play, self.settings.audit, due.position).success_by_type()
        gaps = [
            SkillGap.measured(f"the task type {name}", success, failures[name])
            for name, success in sorted(by_type.items(), key=lambda pair: pair[1])
            if success < limits.below_success and len(failures.get(name, ())) >= limits.min_failures
        ]
        self.expander.expand_some(gaps, due.position)
