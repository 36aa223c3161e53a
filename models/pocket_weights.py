"""The pocket model's weights, rearranged so that the sampler and the learner need few operations for a pass.

Both passes also leave out two parts of the model's own. The first layer's projections depend on the token alone, so
they are made once for each distinct token. The last layer makes only keys and values where nothing is predicted.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear, silu
from transformers import Qwen3ForCausalLM

from ratchet.config.model import POCKET_MARKER
from ratchet.models.policy import Policy


def has_pocket_passes(policy: Policy) -> bool:
    is_plain = type(policy.model) is Qwen3ForCausalLM and policy.device.type == "cpu" and not policy.bfloat16
    return is_plain and hasattr(policy.config, POCKET_MARKER)


@dataclass(frozen=True)
class Norm:
    """RMS normalisation, less its weight and the root of the width, which `factor` gives to the next matrix."""

    floor: Tensor
    factor: Tensor

    @classmethod
    def of(cls, module: Any) -> Self:
        width = len(module.weight)
        return cls(torch.tensor((width * module.variance_epsilon) ** 0.5), module.weight * width**0.5)

    def __call__(self, states: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return states * lengths.hypot(self.floor).reciprocal()


class PocketLayer:
    """Queries and keys have each rotary pair side by side, so that one complex product turns them."""

    def __init__(self, layer: Any, heads: int) -> None:
        attention, mlp, self._heads = layer.self_attn, layer.mlp, heads
        self.norm, self._mlp_norm = Norm.of(layer.input_layernorm), Norm.of(layer.post_attention_layernorm)
        query_norm, key_norm = Norm.of(attention.q_norm), Norm.of(attention.k_norm)
        self._query = self._paired(attention.q_proj.weight, query_norm, attention.scaling)
        self._key = self._paired(attention.k_proj.weight, key_norm, 1)
        self._value, self._output = attention.v_proj.weight * self.norm.factor, attention.o_proj.weight
        self._gate, self._up = (part.weight * self._mlp_norm.factor for part in (mlp.gate_proj, mlp.up_proj))
        self._down = mlp.down_proj.weight

    def _paired(self, matrix: Tensor, norm: Norm, scale: float) -> tuple[Tensor, Norm, Tensor]:
        rows = matrix.view(self._heads, 2, -1, matrix.shape[1]).transpose(1, 2).flatten(0, 2)
        return rows * self.norm.factor, norm, norm.factor.view(2, -1).T.flatten() * scale

    def _by_head(self, normed: Tensor, matrix: Tensor, norm: Norm, factor: Tensor) -> Tensor:
        return norm(linear(normed, matrix).view(len(normed), self._heads, -1)) * factor

    def queries(self, normed: Tensor) -> Tensor:
        """Return (token, head, width), as the next two do. Attention's scale is already in the queries."""
        return self._by_head(normed, *self._query)

    def keys(self, normed: Tensor) -> Tensor:
        return self._by_head(normed, *self._key)

    def values(self, normed: Tensor) -> Tensor:
        return linear(normed, self._value).view(len(normed), self._heads, -1)

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        states = torch.addmm(states, attended.flatten(1), self._output.T)
        normed = self._mlp_norm(states)
        return torch.addmm(states, silu(linear(normed, self._gate)) * linear(normed, self._up), self._down.T)


def pocket_layers(policy: Policy) -> list[PocketLayer]:
    return [PocketLayer(layer, policy.config.num_attention_heads) for layer in policy.model.model.layers]


def rotations(policy: Policy) -> Tensor:
    """Return the complex number by which each position turns each rotary pair, as (position, 1, pair)."""
    positions = torch.arange(policy.config.max_position_embeddings)
    angles = positions[:, None, None] * policy.model.model.rotary_emb.inv_freq
    return torch.complex(angles.cos(), angles.sin())


def turned(by_head: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(by_head.view(*by_head.shape[:2], -1, 2))
    return torch.view_as_real(pairs * turns).flatten(2)
