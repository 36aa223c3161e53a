"""SFT→RL: imitate for the first steps of a stage, and leave the rest to the backbone."""

from typing import Literal

from pydantic import NonNegativeInt

from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.methods.supervision.sft import imitate_all
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step


class SftThenRlSettings(KindSettings):
    kind: Literal["sft_then_rl"] = "sft_then_rl"
    sft_steps: NonNegativeInt | None = None
    """Number of imitation steps at the start of the stage. By default, half of its steps."""

    def build(self) -> Kind:
        return SftThenRl(self)

    def needs(self) -> Needs:
        switch = "its switch from SFT to RL, for which sft_steps is not set" if self.sft_steps is None else ""
        return Needs(demonstrations=True, rival_episodes=True, fixed_length=switch)

    def training_conflict(self, train: TrainSettings) -> str | None:
        if self.switch(train.steps) < train.steps:
            return None
        return f"sft_steps must be below the stage's {train.steps} steps, or no step is left for RL"

    def switch(self, steps: int) -> int:
        return steps // 2 if self.sft_steps is None else self.sft_steps


class SftThenRl(Kind):
    def __init__(self, settings: SftThenRlSettings) -> None:
        self.settings = settings

    def before_step(self, stage: Stage, step: Step) -> None:
        switch = self.settings.switch(stage.settings.steps)
        if step.number < switch:
            step.group_size = 0
        elif step.number == switch:
            # Otherwise the KL term would pull the policy back from what it has just imitated.
            stage.learner.start_afresh()

    def add_samples(self, stage: Stage, step: Step) -> None:
        if step.number < self.settings.switch(stage.settings.steps):
            imitate_all(stage, step, stage.tasks(step))
