"""The pocket model's forward pass for sampling, in few operations.

At this size a pass costs what its calls cost, and hardly any arithmetic. The learner runs the model's own code.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu
from transformers import Qwen3ForCausalLM

from ratchet.config.model import POCKET_MARKER
from ratchet.models.policy import Policy
from ratchet.models.sampling.slots import SlotFeed


@dataclass(frozen=True)
class _Layer:
    """One layer's weights. Projections of the same input are joined, with the norm before them folded in."""

    query_key_value: Tensor
    head_norms: Tensor
    output: Tensor
    gate_up: Tensor
    down: Tensor

    @classmethod
    def of(cls, layer: Any, heads: int) -> Self:
        attention, mlp = layer.self_attn, layer.mlp
        projections = (attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight)
        return cls(
            (torch.cat(projections) * layer.input_layernorm.weight).T.contiguous(),
            torch.stack([attention.q_norm.weight, attention.k_norm.weight]).repeat_interleave(heads, 0),
            attention.o_proj.weight.T.contiguous(),
            (
                torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]) * layer.post_attention_layernorm.weight
            ).T.contiguous(),
            mlp.down_proj.weight.T.contiguous(),
        )


class PocketPass:
    """Runs the pocket model with the weights as they were when this object was made."""

    @staticmethod
    def suits(policy: Policy) -> bool:
        is_plain = type(policy.model) is Qwen3ForCausalLM and not policy.bfloat16
        return is_plain and hasattr(policy.config, POCKET_MARKER)

    def __init__(self, policy: Policy) -> None:
        self._body, config = policy.model.model, policy.config
        self._heads, self._epsilon = config.num_attention_heads, config.rms_norm_eps
        self._layers = [_Layer.of(layer, self._heads) for layer in self._body.layers]
        self._head = policy.model.lm_head.weight * self._body.norm.weight
        positions = torch.arange(config.max_position_embeddings, device=policy.device)[None]
        cosines, sines = (turn[0, :, None] for turn in self._body.rotary_emb(self._head, positions))
        first, second = sines.chunk(2, -1)
        self._turns = torch.stack([cosines, torch.cat([-first, second], -1)])

    def __call__(self, feed: SlotFeed) -> Tensor:
        """Return the logits after each slot's last token."""
        states, heads = self._body.embed_tokens(feed.tokens[None])[0], self._heads
        cosines, sines = self._turns[:, feed.positions]
        for number, layer in enumerate(self._layers):
            parts = (self._normed(states) @ layer.query_key_value).view(len(states), 3 * heads, -1)
            turned, width = parts[:, : 2 * heads], parts.shape[-1]
            normed = self._normed(turned) * layer.head_norms
            torch.addcmul(normed * cosines, normed.roll(width // 2, -1), sines, out=turned)
            keys_and_values = parts[:, heads:].unflatten(1, (2, heads))
            attended = feed.attend_by_token(number, parts[:, :heads], keys_and_values, width**-0.5).flatten(1)
            if layer is self._layers[-1] and len(feed.lasts) < len(states):
                states, attended = states[feed.lasts], attended[feed.lasts]
            states = torch.addmm(states, attended, layer.output)
            gate, up = (self._normed(states) @ layer.gate_up).chunk(2, -1)
            states = torch.addmm(states, silu(gate) * up, layer.down)
        return linear(self._normed(states), self._head)

    def _normed(self, states: Tensor) -> Tensor:
        return rms_norm(states, states.shape[-1:], eps=self._epsilon)
