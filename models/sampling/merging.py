"""A copy of the policy for decoding, with LoRA merged and every matrix in the type that it is multiplied in."""

import weakref
from copy import copy, deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ratchet.models.lean_layers import lean_forwards, plain_lora_layers
from ratchet.models.policy import Policy

# bfloat16 is the upper half of float32.
_DROPPED_VALUES = 1 << 16


@torch.no_grad()
def decoding_copy(policy: Policy, merges: bool = True) -> Policy:
    """The copy shares the policy's other weights, and without `merges` all of them. The policy is not changed."""
    model = policy.model
    kept: dict[int, Any] = {id(one): one for one in chain(model.parameters(), model.buffers())}
    kept |= {id(one.config): one.config for one in model.modules() if "config" in vars(one)}
    ready = _ready_layers(policy) if merges else {}
    twin = copy(policy)
    twin.model = deepcopy(model, kept | {id(layer): replacement for layer, replacement in ready.items()})
    # A model refers to itself, so its matrices would otherwise stay on the GPU until Python next collects garbage.
    weakref.finalize(twin, _drop_weights, list(ready.values()))
    for module, forward in lean_forwards(twin.model).items():
        vars(module)["forward"] = forward
    return twin


def _ready_layers(policy: Policy) -> dict[torch.nn.Module, torch.nn.Module]:
    ready, noise = {}, torch.Generator(policy.device).manual_seed(0)
    for layer in plain_lora_layers(policy.model):
        [name] = layer.lora_A
        merged = layer.get_delta_weight(name).float() + layer.base_layer.weight
        ready[layer] = _with_weight(layer.base_layer, _rounded_at_random(merged, noise) if policy.bfloat16 else merged)
    if policy.bfloat16:
        replaced = {inner for layer in ready for inner in layer.modules()}
        for layer in policy.model.modules():
            if type(layer) is torch.nn.Linear and layer.weight.dtype != torch.bfloat16 and layer not in replaced:
                ready[layer] = _with_weight(layer, layer.weight.bfloat16())
    return ready


def _drop_weights(layers: list[torch.nn.Module]) -> None:
    for layer in layers:
        del layer.weight


def _with_weight(layer: Any, weight: Tensor) -> Any:
    changed = deepcopy(layer, {id(one): one for one in layer.parameters()})
    changed.weight = torch.nn.Parameter(weight, requires_grad=False)
    return changed


def _rounded_at_random(weight: Tensor, noise: torch.Generator) -> Tensor:
    """Round to bfloat16 without bias. Rounding to the nearest value would undo an adapter that is still small."""
    bits = weight.view(torch.int32)
    bits += torch.randint(_DROPPED_VALUES, bits.shape, generator=noise, dtype=torch.int32, device=bits.device)
    return bits.bitwise_and_(-_DROPPED_VALUES).view(torch.float32).bfloat16()
