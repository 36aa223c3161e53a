"""Which changes to a linear layer would alter what a model predicts on some text.

This is K-FAC's estimate (Martens and Grosse, 2015): the covariance of the layer's inputs, and that of the gradients at
its outputs. The text must be the model's own samples, so that the two together are the curvature of its divergence.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

# No direction counts as less sensitive than this share of the median, since a few rows cannot show that one is free.
_DAMPING = 0.1

Whitening = tuple[Tensor, Tensor]
"""The two matrices by which a change to a layer's weights is multiplied, from the left and from the right."""


def whitenings(layers: Mapping[str, torch.nn.Linear], run: Callable[[], None]) -> dict[str, Whitening]:
    """Estimate each layer's whitening. `run` passes the text forward, and its log-probability's gradient back."""
    outputs, inputs = (
        {name: layer.weight.new_zeros((layer.weight.shape[side],) * 2) for name, layer in layers.items()}
        for side in (0, 1)
    )

    def note(name: str, _: object, arguments: tuple[Tensor], result: Tensor) -> None:
        _add_covariance(inputs[name], arguments[0])
        if result.requires_grad:
            result.register_hook(partial(_add_covariance, outputs[name]))

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        run()
    return {name: (_inverse_root(outputs.pop(name)), _inverse_root(inputs.pop(name))) for name in layers}


@torch.no_grad()
def _add_covariance(total: Tensor, vectors: Tensor) -> None:
    flat = vectors.flatten(0, -2).to(total.dtype)
    total.addmm_(flat.T, flat)


def _inverse_root(covariance: Tensor) -> Tensor:
    """Return the inverse square root, scaled so that the median direction, and so the learning rate, stays the same."""
    variances, directions = torch.linalg.eigh(covariance.cpu().double())
    # Directions that the text never took are left out of the median, or a short text would forbid all that it took.
    taken = variances[variances > 1e-9 * variances.max()]
    # Nothing flows back to the first matrix of a new LoRA adapter, since its second is zero.
    relative = variances.clamp(min=0) / taken.median() if len(taken) else torch.ones_like(variances)
    root: Tensor = directions * (relative + _DAMPING).rsqrt() @ directions.T
    return root.to(covariance)
