"""One frozen adapter for each stage. Each environment is played by the adapter of the last stage that trained on it.

Earlier environments then need no protection in the loss, so the kind adds only the anchor, for what the base knew.
"""

from typing import Literal

from ratchet.methods.anchor import AnchorSettings, anchor_samples, steer
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step


class AdaptersSettings(KindSettings):
    only_protects = True
    freezes_earlier = True

    kind: Literal["adapters"] = "adapters"
    anchor: AnchorSettings | None = None
    """Keeps the policy near the base model, on text that the base wrote. With null, only earlier stages are guarded."""

    def needs(self) -> Needs:
        return Needs(anchor=self.anchor)

    def training_conflict(self, train: TrainSettings) -> str | None:
        if self.anchor and self.anchor.steering_rows and train.optimiser != "muon":
            return "the anchor's steering_rows shape Muon's updates, so train.optimiser must be muon"
        return None

    def build(self) -> Kind:
        return AnchoredAdapter(self.anchor) if self.anchor else Kind()


class AnchoredAdapter(Kind):
    """The newest adapter answers whatever no stage has trained on, so it must keep the base's general ability."""

    def __init__(self, anchor: AnchorSettings) -> None:
        self.anchor = anchor

    def before_step(self, stage: Stage, step: Step) -> None:
        if step.number == 0:
            steer(self.anchor, stage)

    def add_samples(self, stage: Stage, step: Step) -> None:
        step.spread_samples += anchor_samples(self.anchor, stage, step)
