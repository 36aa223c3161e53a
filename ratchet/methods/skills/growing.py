"""What the kinds that audit their bank and add to it have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ratchet.envs.base import Environment
from ratchet.episodes import Episode
from ratchet.methods.kind_settings import Needs
from ratchet.methods.skills.static import BankSettings, StaticSkills
from ratchet.skills.audit import AuditRound, AuditSettings, PlayEpisodes
from ratchet.skills.contrast_writer import ContrastWriterSettings
from ratchet.skills.expansion import Expander, ExpansionSettings, WriterSettings
from ratchet.skills.experience import Attempt, Experience
from ratchet.skills.library import Library, StagePosition
from ratchet.training.rollout import Play, roll_out
from ratchet.training.stage import Stage, Step


class AuditedSettings(BankSettings):
    audit: AuditSettings = AuditSettings()

    def needs(self) -> Needs:
        return Needs(validation_tasks=True)


class GrowingSettings(AuditedSettings):
    expansion: ExpansionSettings = ExpansionSettings()
    writer: WriterSettings = ContrastWriterSettings()
    """What writes a new skill: a contrast of won and lost episodes, or an LLM."""

    def lasting_steps(self, steps: int) -> int:
        # The last step has a closing audit.
        return steps - 1


def player(stage: Stage, step: Step, settings: AuditSettings) -> PlayEpisodes:
    def play(env: Environment, plays: Sequence[Play]) -> list[Episode | None]:
        step.audit_episodes += len(plays)
        return roll_out(stage.agent, env, plays, settings.temperature)

    return play


class GrowingSkills(StaticSkills, ABC):
    def __init__(self, settings: GrowingSettings, library: Library) -> None:
        super().__init__(library)
        self._audit_settings = settings.audit
        self.expander = Expander(library, settings.expansion, settings.writer)

    @abstractmethod
    def audit(self, due: AuditRound) -> None: ...

    def after_step(self, stage: Stage, step: Step) -> None:
        library, taken, steps = self.library, step.number + 1, stage.settings.steps
        labelled = library.brief and stage.agent.prompt.actions == "choice"
        for group in step.sampled:
            shown = library.shown(group.task, library.env)
            for episode in group.episodes:
                attempt = Attempt.of(episode, stage.env, shown, stage.agent.codec if labelled else None)
                self.expander.experience.add(attempt)
        if self._audit_settings.is_due(taken, steps):
            self.expander.refused = 0
            play, position = player(stage, step, self._audit_settings), StagePosition(stage.seed, stage.name, taken)
            encode, repeats = stage.agent.codec.encode, taken * stage.settings.tasks > len(stage.env.tasks("train"))
            self.audit(AuditRound(play, position, lambda line: len(encode(line)), taken == steps, repeats))
            if taken + self._audit_settings.every >= steps:
                # No later audit of the stage asks the writer.
                self.expander.require_an_answer()
            step.metrics["skills/failed_expansions"] = self.expander.refused
        super().after_step(stage, step)

    def state(self) -> dict[str, Any]:
        return super().state() | {"experience": self.expander.experience.model_dump(mode="json")}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.expander.experience = Experience.model_validate(state["experience"])
