"""The closed list of per-token losses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

import numpy as np
import torch
from torch import Tensor

from ratchet.models.devices import uploaded
from ratchet.training.samples import (
    ClippedRatio,
    ClippedWeight,
    CrossEntropy,
    Distillation,
    Entropy,
    Loss,
    ReferenceKL,
    ReplyRatio,
    ShapedProbability,
)

# Below this, one minus a sum of float32 probabilities is mostly rounding.
_LEAST_REST = 1e-5


def clipped_ratio(
    log_probs: Tensor, sampled: Tensor, advantages: Tensor, low: float, high: float, cap: float
) -> Tensor:
    ratio = (log_probs - sampled).clamp(max=20).exp()
    loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(low, high))
    return torch.where(advantages < 0, torch.minimum(loss, -cap * advantages), loss)


def reply_ratio(log_probs: Tensor, old: Tensor, advantages: Tensor, owners: Tensor, low: float, high: float) -> Tensor:
    """`owners` numbers each token's reply. A token has its reply's ratio as its value, and its own gradient."""
    moved = (log_probs - old).detach()
    sums, counts = (torch.zeros_like(moved).index_add_(0, owners, part) for part in (moved, torch.ones_like(moved)))
    ratio = ((sums[owners] / counts[owners]).clamp(max=20) + log_probs - log_probs.detach()).exp()
    return torch.maximum(-advantages * ratio, -advantages * ratio.clamp(low, high))


def clipped_weight(log_probs: Tensor, old: Tensor, advantages: Tensor, high: float) -> Tensor:
    weight = (log_probs - old).detach().exp().clamp(max=high)
    # The last factor is 1, with the gradient of the log-probability. So the value is on the scale of GRPO's.
    return -advantages * weight * (log_probs - log_probs.detach()).exp()


def reference_kl(log_probs: Tensor, reference: Tensor) -> Tensor:
    # The inner clamp only keeps exp finite: the outer one binds long before it.
    gap = (reference - log_probs).clamp(max=20)
    return (gap.exp() - gap - 1).clamp(max=10)


def shaped_probability(log_probs: Tensor, advantages: Tensor, gamma: float) -> Tensor:
    return -advantages * log_probs.exp() / (log_probs.exp() + gamma)


def teacher_divergence(teacher: Tensor, policy: Tensor) -> Tensor:
    """KL(teacher ‖ policy), from both sides' log-probabilities of the teacher's likeliest tokens at each target."""
    teacher_rest, policy_rest = ((1 - side.exp().sum(-1)).clamp(min=0) + _LEAST_REST for side in (teacher, policy))
    return (teacher.exp() * (teacher - policy)).sum(-1) + teacher_rest * (teacher_rest / policy_rest).log()


def importance_weights(old: Tensor, sampled: Tensor, cap: float) -> Tensor:
    """Corrects for a sampler whose probabilities are not quite the learner's. The cap bounds the variance."""
    return (old - sampled).exp().clamp(max=cap)


@dataclass
class Predictions:
    """Holds what the losses are computed from, with one entry for each target of a micro-batch."""

    log_probs: Tensor
    entropy: Tensor
    divergence: Tensor
    old: Tensor
    """The log-probabilities before the update's first step."""
    importance: Tensor
    reference: Tensor

    def losses(self, loss: Loss, places: Tensor, advantages: Sequence[float], replies: Sequence[int] = ()) -> Tensor:
        log_probs = self.log_probs[places]
        advantage = uploaded(advantages, log_probs.device, log_probs.dtype)
        match loss:
            case ClippedRatio(low, high, cap):
                clipped = clipped_ratio(log_probs, self.old[places], advantage, low, high, cap)
                return self.importance[places] * clipped
            case ReplyRatio(low, high):
                owners = uploaded(np.unique(replies, return_inverse=True)[1], log_probs.device)
                return self.importance[places] * reply_ratio(log_probs, self.old[places], advantage, owners, low, high)
            case ClippedWeight(high):
                return self.importance[places] * clipped_weight(log_probs, self.old[places], advantage, high)
            case CrossEntropy():
                return -log_probs
            case ShapedProbability(gamma):
                return shaped_probability(log_probs, advantage, gamma)
            case ReferenceKL():
                return reference_kl(log_probs, self.reference[places])
            case Entropy():
                return self.entropy[places]
            case Distillation():
                return self.divergence[places]
            case _:
                assert_never(loss)
