"""Joint training: L_RL + α·L_SFT on every task, with no trigger and no annealing."""

from typing import Literal

from pydantic import NonNegativeFloat

from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.methods.supervision.sft import imitate_all
from ratchet.training.stage import Kind, Stage, Step


class JointSettings(KindSettings):
    kind: Literal["joint"] = "joint"
    weight: NonNegativeFloat = 0.1
    """α, the weight of the imitation loss beside the backbone's."""

    def build(self) -> Kind:
        return Joint(self)

    def needs(self) -> Needs:
        return Needs(demonstrations=True)


class Joint(Kind):
    def __init__(self, settings: JointSettings) -> None:
        self.settings = settings

    def add_samples(self, stage: Stage, step: Step) -> None:
        imitate_all(stage, step, [group.task for group in step.sampled], self.settings.weight)
