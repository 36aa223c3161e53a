"""Computes two parts of a forward pass, and of its backward pass, in two threads at once.

torch's own threads share each operation, which gains little where operations are small, and they spin while they wait.
The parts' gradients are added in a fixed order, so the result depends neither on timing nor on the number of cores.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Result = TypeVar("Result")


def in_two_threads(first: Callable[[], Tensor], second: Callable[[], Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Return the two results, one after the other. They may depend on no other trained tensor than `weights`."""
    if not (torch.is_grad_enabled() and weights):
        return torch.cat(_both(torch.no_grad()(first), torch.no_grad()(second)))
    joined: Tensor = _TwoParts.apply(first, second, *weights)
    return joined


def _both(first: Callable[[], Result], second: Callable[[], Result]) -> tuple[Result, Result]:
    # A new thread would otherwise start with one of torch's threads for each core.
    with ThreadPoolExecutor(1, initializer=partial(torch.set_num_threads, torch.get_num_threads())) as thread:
        other = thread.submit(second)
        return first(), other.result()


class _TwoParts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, first: Callable[[], Tensor], second: Callable[[], Tensor], *weights: Tensor) -> Tensor:
        context.parts, context.weights = _both(torch.enable_grad()(first), torch.enable_grad()(second)), weights
        return torch.cat(context.parts)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shares = gradient.split([len(part) for part in context.parts])
        first, second = (
            partial(torch.autograd.grad, part, context.weights, share)
            for part, share in zip(context.parts, shares, strict=True)
        )
        return None, None, *map(torch.add, *_both(first, second))
