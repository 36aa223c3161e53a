"""Holds a stage that goes on from a checkpoint to the same stage without a break."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ratchet.bench.gpu.subject import Batch, Record, Subject
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.prompts.settings import PromptSettings
from ratchet.training.imitation import imitation_samples
from ratchet.training.loop import train
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.samples import Row, text_row
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step

_LAYERS = 4
_SETTINGS = TrainSettings(steps=5, checkpoint_every=3, learning_rate=1e-4)
# A GPU adds gradients up in no fixed order. A lost optimiser state gives a difference of about 1.
_ALLOWED_DIFFERENCE = 0.1


class _FixedRows(Kind):
    """Sampled episodes would part ways at the first rounding that differs, so each step has rows of its own."""

    def __init__(self, rows: Sequence[Row], policy: Policy) -> None:
        self._rows, self._policy = rows, policy
        self.weights_before: dict[int, Tensor] = {}

    def add_samples(self, stage: Stage, step: Step) -> None:
        if step.number in (0, _SETTINGS.checkpoint_every):
            self.weights_before[step.number] = _weights(self._policy)
        step.samples += imitation_samples(self._rows[step.number :: _SETTINGS.steps], normaliser=1)


def check_resume(subject: Subject) -> Iterator[Record]:
    (before, unbroken), (loaded, resumed) = _trained(subject), _trained(subject)
    at_checkpoint = before[_SETTINGS.checkpoint_every]
    loads_exactly = 0 not in loaded and torch.equal(at_checkpoint, loaded[_SETTINGS.checkpoint_every])
    difference = ((resumed - unbroken).norm() / (unbroken - at_checkpoint).norm()).item()
    passed = loads_exactly and difference <= _ALLOWED_DIFFERENCE
    yield {"loads_exactly": loads_exactly, "difference_over_movement": difference, "passed": passed}


def _trained(subject: Subject) -> tuple[dict[int, Tensor], Tensor]:
    """Return the weights before some steps, and at the end. A second call finds the checkpoint of the first."""
    policy = subject.policy(subject.config(subject.in_full, _LAYERS))
    [requests] = subject.rounds(policy.codec, Batch(_SETTINGS.steps * (1 if subject.is_toy else 4), 1, 1, 1))
    kind = _FixedRows([text_row(request.prompt[:-32], request.prompt[-32:]) for request in requests], policy)
    stage = Stage(
        name="resume",
        seed=0,
        settings=_SETTINGS,
        env_name="alfworld",
        env=subject.env,
        agent=PromptedPolicy(policy.codec, TorchSampler(policy), PromptSettings()),
        learner=TorchLearner(policy),
        demonstrations={},
        kinds=[kind],
        cache=subject.scratch,
    )
    train([stage], subject.scratch / "checkpoints", validation_temperature=0, on_step=lambda history: None)
    return kind.weights_before, _weights(policy)


def _weights(policy: Policy) -> Tensor:
    return torch.cat([weight.detach().flatten().cpu() for weight in policy.trainable().values()])
