"""Settings for training a stage and for evaluating its result."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ratchet.common.settings import Settings


class TrainSettings(Settings):
    resource_keys = ("checkpoint_every",)

    steps: PositiveInt = 150
    """Number of training steps in each stage."""
    tasks: PositiveInt = 16
    """Number of training tasks drawn in each step."""
    group_size: PositiveInt = 8
    """Number of rollouts of each task in a step. Together they form the task's group."""
    temperature: PositiveFloat = 1.0
    """Sampling temperature of training rollouts."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """The optimiser. `muon` orthogonalises the updates of the layers' matrices, and uses AdamW for other weights."""
    learning_rate: PositiveFloat = 1e-6
    """The optimiser's learning rate. Muon's updates are scaled to the size of AdamW's, so similar rates suit both."""
    schedule: Literal["constant", "linear"] = "constant"
    """The learning rate's schedule: `constant`, or `linear`, which decays towards zero over the stage."""
    warmup_steps: NonNegativeInt = 0
    """Number of steps at the start of a stage over which the learning rate rises linearly to its full value."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled weight decay: each optimiser step shrinks the weights by this times the learning rate."""
    max_grad_norm: PositiveFloat = 1.0
    """Threshold for gradient clipping: a gradient with a larger norm is scaled down to this norm."""
    minibatch_rows: PositiveInt = 256
    """Maximum number of sequences in a mini-batch. A training step takes one optimiser step per mini-batch."""
    memory_rows: NonNegativeInt = 256
    """Number of sequences from a stage's latest successful rollouts that are kept for later stages to rehearse."""
    lesson_rows: NonNegativeInt = 1024
    """Number of sequences from a stage's latest rollouts, won or lost, that are kept for later stages to distil."""
    drift_rows: NonNegativeInt = 16
    """Number of sequences kept from a stage's rollouts, on which later stages measure how far the policy drifts."""
    validate_every: PositiveInt | None = None
    """Number of steps between evaluations on validation tasks during a stage. With null there are none."""
    checkpoint_every: PositiveInt = 10
    """Number of training steps between checkpoints."""

    def rate_at(self, step: int) -> float:
        rate = self.learning_rate * (1 - step / self.steps if self.schedule == "linear" else 1)
        return rate * min(1.0, (step + 1) / (self.warmup_steps + 1))


class EvaluationSettings(Settings):
    split: Literal["validation", "test"] = "test"
    """The tasks on which agents are evaluated. Use `validation` while you tune, to keep `test` unseen."""
    temperature: NonNegativeFloat = 0.4
    """Sampling temperature of evaluation episodes. 0 is greedy decoding."""
