"""SFT→RL: imitate for the first steps of a stage, and leave the rest to the backbone."""

from typing import Literal

from pydantic import NonNegativeInt

from ratchet.common.settings import Settings
from ratchet.methods.supervision.sft import imitate_all
from ratchet.training.stage import Kind, Stage, Step


class SftThenRlSettings(Settings):
    kind: Literal["sft_then_rl"] = "sft_then_rl"
    sft_steps: NonNegativeInt | None = None
    """By default, half the stage's."""

    def build(self) -> Kind:
        return SftThenRl(self)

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
