"""SLIM: measure what each skill adds, and retain it, retire it, or write another where it falls short."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from ratchet.envs.base import Task
from ratchet.episodes import Episode
from ratchet.methods.kind_settings import Needs
from ratchet.methods.skills.growing import GrowingSettings, GrowingSkills
from ratchet.skills.audit import AuditRound
from ratchet.skills.library import Library
from ratchet.skills.lifecycle import LifecycleSettings, Review
from ratchet.skills.withholding import Findings, Withholding, WithholdingSettings
from ratchet.training.rescoring import log_likelihoods
from ratchet.training.stage import Kind, Stage, Step


class SlimSettings(GrowingSettings, LifecycleSettings):
    kind: Literal["slim"] = "slim"
    withholding: WithholdingSettings = WithholdingSettings()

    def build_with(self, library: Library) -> Kind:
        return Slim(self, library)

    def needs(self) -> Needs:
        return Needs(validation_tasks=True, earlier_envs=bool(self.revival))


class Slim(GrowingSkills):
    def __init__(self, settings: SlimSettings, library: Library) -> None:
        super().__init__(settings, library)
        self.settings, self.withholding = settings, Withholding(library, settings.withholding)

    def skills_in(self, task: Task, seed: int) -> tuple[str, ...]:
        return self.withholding.lines_in(task, seed) if self.settings.withholds else self.skills_for(task)

    def score(self, stage: Stage, step: Step) -> None:
        if self.settings.withholds:
            stage.note("measuring skills")
            self.withholding.observe(step.sampled, partial(self._likelihoods, stage))

    def _likelihoods(self, stage: Stage, asked: Sequence[tuple[Episode, Sequence[str]]]) -> list[float]:
        def with_other_kinds_lines(episode: Episode, own: Sequence[str]) -> list[str]:
            parts = (own if kind is self else kind.skills_in(episode.task, episode.seed or 0) for kind in stage.kinds)
            return [line for part in parts for line in part]

        return log_likelihoods(stage, [(episode, with_other_kinds_lines(episode, own)) for episode, own in asked])

    def audit(self, due: AuditRound) -> None:
        findings, self.withholding.findings = self.withholding.findings, Findings()
        Review(self.library, self.expander, self.settings, self.settings.audit, due).carry_out(findings)

    def state(self) -> dict[str, Any]:
        return super().state() | {"findings": self.withholding.findings.model_dump(mode="json")}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.withholding.findings = Findings.model_validate(state.get("findings", {}))
