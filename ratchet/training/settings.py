from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ratchet.common.settings import Settings


class TrainSettings(Settings):
    resource_keys = ("checkpoint_every",)

    steps: PositiveInt = 150
    """Of a stage."""
    tasks: PositiveInt = 16
    """Tasks in a step."""
    group_size: PositiveInt = 8
    """Episodes of each."""
    temperature: PositiveFloat = 1.0
    """Of training episodes."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """`muon` orthogonalises the updates of the layers' matrices, and leaves the other weights to AdamW."""
    learning_rate: PositiveFloat = 1e-6
    """Muon's updates are scaled to the size of AdamW's, so the two take like rates."""
    schedule: Literal["constant", "linear"] = "constant"
    """`linear` falls towards zero over the stage."""
    warmup_steps: NonNegativeInt = 0
    """Over this many steps the rate rises to its full value, so that Adam's first updates do not wreck the weights."""
    weight_decay: NonNegativeFloat = 0.01
    """Each optimiser step shrinks the weights by this times the learning rate."""
    max_grad_norm: PositiveFloat = 1.0
    """A longer gradient is scaled down to this."""
    minibatch_rows: PositiveInt = 256
    """The most rows in one optimiser step."""
    memory_rows: NonNegativeInt = 256
    """How many rows of the stage's last successes are kept for a later stage's guard."""
    drift_rows: NonNegativeInt = 16
    """How many rows are kept for measuring later stages' drift."""
    validate_every: PositiveInt | None = None
    """Steps between evaluations on validation tasks."""
    checkpoint_every: PositiveInt = 10
    """Steps between checkpoints."""

    def rate_at(self, step: int) -> float:
        rate = self.learning_rate * (1 - step / self.steps if self.schedule == "linear" else 1)
        return rate * min(1.0, (step + 1) / (self.warmup_steps + 1))


class EvaluationSettings(Settings):
    split: Literal["validation", "test"] = "test"
    """Use `validation` while you tune."""
    temperature: NonNegativeFloat = 0.4
    """0 always takes the likeliest token."""
