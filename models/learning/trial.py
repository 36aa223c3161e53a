"""What a way of computing gives on a few short rows, so that a fast path can be held to the plain one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ratchet.models.lean_layers import plain_lora_layers
from ratchet.models.policy import Policy
from ratchet.training.samples import Row, text_row

# Two of them share a prefix, so that a packed row has more keys than queries. They begin as sentences do, since after
# an unusual first token bfloat16 moves a pretrained model's log-probabilities ten times as far.
_TEXTS = ("The red door is open to the hall", "The red door was shut", "One two three four five six")
NUDGE = 1 + 2**-7
"""The number after 1 in bfloat16."""
# An adapter's output in the trial is about this many times the size of what its A gives, whatever its rank and alpha.
_ADAPTER_SIZE = 0.3


@contextmanager
def adapters_awake(model: torch.nn.Module) -> Iterator[None]:
    """Within the block each LoRA layer computes as if a fixed random matrix had been added to its B.

    A new adapter's B is zero, which would hide any fault in how its output is made. Hooks add the matrix, since that
    leaves the weights untouched, also where ZeRO has cut them up.
    """

    def add(size: float, module: object, arguments: tuple[Tensor], output: Tensor) -> Tensor:
        rank = arguments[0].shape[-1]
        matrix = torch.randn(rank, output.shape[-1], generator=torch.Generator().manual_seed(0)) * size / rank**0.5
        added: Tensor = arguments[0].to(output.dtype) @ matrix.to(output)
        return output + added

    with ExitStack() as hooks:
        for layer in plain_lora_layers(model):
            [(name, second)] = layer.lora_B.items()
            hooks.enter_context(second.register_forward_hook(partial(add, _ADAPTER_SIZE / layer.scaling[name])))
        yield


@dataclass(frozen=True)
class TrialResult:
    log_probs: Tensor
    gradient: Tensor | None
    """The gradient of a factor on each dimension of the embeddings. It passes back through every layer's attention,
    and is the same in any layout. The weights' own gradients would take a model's worth of memory, and ZeRO would add
    them to its first step."""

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

    def agrees_with(self, plain: Self, nudged: Self | None) -> bool:
        """In bfloat16, `nudged` is the plain path's outcome with the factor `NUDGE`, and otherwise it is None.

        The nudge makes every later number round anew, and so shows how far rounding alone moves this model's results.
        """
        limits = (1e-4, 1e-2)
        if nudged:
            in_log_probs, in_gradient = nudged._distances(plain)
            limits = max(0.1, 3 * in_log_probs), max(0.25, 3 * in_gradient)
        return all(distance <= limit for distance, limit in zip(self._distances(plain), limits, strict=True))

    def _distances(self, plain: Self) -> tuple[float, float]:
        """Return the mean difference in log-probability, and the gradients' difference as a share of the plain one."""
        in_log_probs = float((self.log_probs - plain.log_probs).abs().mean())
        if self.gradient is None or plain.gradient is None:
            return in_log_probs, 0.0
        return in_log_probs, float((self.gradient - plain.gradient).norm() / plain.gradient.norm().clamp(min=1e-12))
