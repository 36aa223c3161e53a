"""Forward functions for LoRA layers and RMS norms that compute the same with fewer passes over the activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

Forwards = dict[torch.nn.Module, Callable[[Tensor], Tensor]]


def lean_forwards(model: torch.nn.Module) -> Forwards:
    """Return a forward function for each module of the model that has a leaner one than its own."""
    lean: Forwards = {}
    for module in plain_lora_layers(model):
        lean[module] = partial(_lora, module)
    for module in model.modules():
        # These are Llama's norm under each family's name. On a CPU, torch has no fused kernel to put in their place.
        is_rms_norm = type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")
        if is_rms_norm and isinstance(weight := getattr(module, "weight", None), Tensor) and weight.is_cuda:
            lean[module] = partial(_rms_norm, module)
    return lean


@contextmanager
def forwards_replaced(forwards: Forwards) -> Iterator[None]:
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module in forwards:
            del vars(module)["forward"]


def plain_lora_layers(model: torch.nn.Module) -> list[Any]:
    """Return the linear layers that add one ordinary LoRA adapter. Variants such as DoRA compute something else."""
    if not hasattr(model, "peft_config"):
        return []
    from peft.tuners.lora import Linear

    layers: list[Any] = [module for module in model.modules() if type(module) is Linear]
    return [one for one in layers if len(one.lora_A) == 1 and not (one.lora_variant or any(one.lora_bias.values()))]


def _lora(layer: Any, states: Tensor) -> Tensor:
    """peft would copy the input to float32 only for autocast to copy it back, and scale the wide output."""
    [name] = layer.lora_A
    adapted: Tensor = layer.base_layer(states) + layer.lora_B[name](layer.lora_A[name](states) * layer.scaling[name])
    return adapted


def _rms_norm(norm: Any, states: Tensor) -> Tensor:
    # The kernel accumulates in float32 by itself, so autocast must not copy the input to that type.
    with torch.autocast(states.device.type, enabled=False):
        return rms_norm(states, norm.weight.shape, norm.weight.to(states.dtype), norm.variance_epsilon)
