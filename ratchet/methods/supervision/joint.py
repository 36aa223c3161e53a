"""Joint training: L_RL + α·L_SFT on every task, with no trigger and no annealing."""

from typing import Literal

from pydantic import NonNegativeFloat

from ratchet.common.settings import Settings
from ratchet.methods.supervision.sft import imitate_all
from ratchet.training.stage import Kind, Stage, Step


class JointSettings(Settings):
    kind: Literal["joint"] = "joint"
    weight: NonNegativeFloat = 0.1
    """α, the weight of imitation."""

    def build(self) -> Kind:
        return Joint(self)


class Joint(Kind):
    def __init__(self, settings: JointSettings) -> None:
        self.settings = settings

    def add_samples(self, stage: Stage, step: Step) -> None:
        imitate_all(stage, step, [group.task for group in step.sampled], self.settings.weight)
