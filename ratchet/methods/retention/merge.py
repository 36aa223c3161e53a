"""Weight merging: a stage ends between the weights that it started from and those that it reached."""

from typing import Literal

from pydantic import Field

from ratchet.methods.kind_settings import KindSettings
from ratchet.training.stage import Kind, Stage, Step


class MergeSettings(KindSettings):
    only_protects = True

    kind: Literal["merge"] = "merge"
    share: float | None = Field(default=None, gt=0, le=1)
    """The share of the stage's new weights in the merge. With null it is 1/n at the nth environment."""

    def build(self) -> Kind:
        return Merge(self)


class Merge(Kind):
    def __init__(self, settings: MergeSettings) -> None:
        self.settings = settings

    def before_step(self, stage: Stage, step: Step) -> None:
        # The KL reference cannot stand in for this copy, since a fresh start in the middle of the stage moves it.
        if step.number == 0 and stage.memory and stage.is_lead:
            stage.learner.mark_weights()

    def after_stage(self, stage: Stage) -> None:
        # The hooks of the first environment come first, so the memory of every environment is of the merged weights.
        if stage.memory and stage.is_lead:
            trained = 1 + len(stage.mixed_with)
            share = self.settings.share or trained / (trained + len(stage.memory))
            stage.learner.blend_with_marked(share)
            stage.say(f"{stage.name} merges {share:.0%} of its new weights with {1 - share:.0%} of its starting ones.")
