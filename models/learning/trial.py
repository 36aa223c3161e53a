"""What a way of computing gives on a few short rows, so that a fast path can be held to the plain one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ratchet.models.policy import Policy
from ratchet.training.samples import Row, text_row

# Two of them share a prefix, so that a packed row has more keys than queries.
_TEXTS = ("a red door is open to the hall", "a red door was shut", "one two three four five six")
NUDGE = 1 + 2**-7
"""The number after 1 in bfloat16."""


@dataclass(frozen=True)
class Outcome:
    log_probs: Tensor
    gradient: Tensor | None
    """The gradient of a factor on each dimension of the embeddings. It passes back through every layer's attention,
    and is the same in any layout. The weights' own gradients would take a model's worth of memory, and ZeRO would add
    them to its first step."""
    rounding: float = 0.0
    """How far rounding alone moves the gradient, as a norm. In bfloat16 that is a third of pythia-14m's whole one."""

    @classmethod
    def of(cls, policy: Policy, log_probs_of: Callable[[Sequence[Row]], Tensor], factor: float = 1.0) -> Self:
        """There is a gradient only if gradients are enabled."""
        rows = [text_row(tokens[:1], tokens[1:]) for tokens in map(policy.codec.encode, _TEXTS)]
        factors: list[Tensor] = []

        def scale(module: object, arguments: object, embedded: Tensor) -> Tensor:
            factors.append(embedded.new_full(embedded.shape[-1:], factor, requires_grad=True))
            return embedded.detach() * factors[-1]

        with policy.model.get_input_embeddings().register_forward_hook(scale):
            log_probs = log_probs_of(rows)
        if not (factors and torch.is_grad_enabled()):
            return cls(log_probs.detach(), None)
        [gradient] = torch.autograd.grad(log_probs.sum(), factors[0], materialize_grads=True)
        return cls(log_probs.detach(), gradient.float())

    def with_rounding_from(self, nudged: Self) -> Self:
        """`nudged` is the same path's outcome with the factor `NUDGE`, which makes every later number round anew."""
        if self.gradient is None or nudged.gradient is None:
            return self
        return replace(self, rounding=float((self.gradient - nudged.gradient).norm()))

    def agrees_with(self, plain: Self, bfloat16: bool) -> bool:
        """Log-probabilities are held to a mean difference, and the gradient to a share of its norm."""
        most_difference, most_share = (0.1, 0.25) if bfloat16 else (1e-4, 1e-2)
        if not (self.log_probs - plain.log_probs).abs().mean() <= most_difference:
            return False
        if self.gradient is None or plain.gradient is None:
            return True
        tolerance = max(most_share * float(plain.gradient.norm()), 3 * plain.rounding)
        return bool((self.gradient - plain.gradient).norm() <= tolerance)
