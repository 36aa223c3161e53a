"""What the kinds that protect by extra loss terms have in common: the base model's anchor, and the watch."""

from abc import abstractmethod

from ratchet.methods.anchor import AnchorSettings, anchor_samples, steer
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step
from ratchet.training.watch import WatchSettings


class ProtectingSettings(KindSettings):
    only_protects = True

    anchor: AnchorSettings | None = None
    """Keeps the policy near the base model, on text that the base wrote. With null, only earlier stages are guarded."""
    watch: WatchSettings | None = None
    """Validates earlier environments and takes the probes during a stage, and mends one that has slipped."""
    unplayable: tuple[str, ...] = ()
    """Earlier environments that are not to be played while a later stage trains."""

    def needs(self) -> Needs:
        return Needs(anchor=self.anchor, watch=self.watch, unplayable=self.unplayable)

    def training_conflict(self, train: TrainSettings) -> str | None:
        if self.anchor and self.anchor.steering_rows and train.optimiser != "muon":
            return "the anchor's steering_rows shape Muon's updates, so train.optimiser must be muon"
        return None


class Protecting(Kind):
    settings: ProtectingSettings

    @abstractmethod
    def protect(self, stage: Stage, step: Step) -> None:
        """Add the samples that protect the earlier environments."""

    def before_step(self, stage: Stage, step: Step) -> None:
        if self.settings.anchor and step.number == 0:
            steer(self.settings.anchor, stage)

    def add_samples(self, stage: Stage, step: Step) -> None:
        self.protect(stage, step)
        if self.settings.anchor:
            step.spread_samples += anchor_samples(self.settings.anchor, stage, step)
