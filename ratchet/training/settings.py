from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ratchet.settings import Settings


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
    learning_rate: PositiveFloat = 1e-6
    """AdamW's."""
    schedule: Literal["constant", "linear"] = "constant"
    """`linear` falls towards zero over the stage."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's."""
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


class EvaluationSettings(Settings):
    split: Literal["validation", "test"] = "test"
    """Use `validation` while you tune."""
    temperature: NonNegativeFloat = 0.4
    """0 always takes the likeliest token."""
