"""The learner's forward pass: from rows to what the model says of their targets."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from ratchet.models.attention import fed_attention, passes_trial
from ratchet.models.distribution import entropy, log_distribution
from ratchet.models.layouts import Layout, Packed, Padded
from ratchet.models.policy import Policy
from ratchet.prompts.codec import Tokens
from ratchet.training.samples import Row

MOST_LOGITS = 1 << 26
"""In one chunk: 256 MB, or some 440 targets of a vocabulary of 152,000."""


class Prediction(NamedTuple):
    """One entry for each target."""

    log_probs: Tensor
    entropy: Tensor
    """Zeros, unless it was asked for."""
    hidden: Tensor


class Predictor(torch.nn.Module):
    """Packs rows, and computes logits in chunks, where a trial shows that the model gives the same either way."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.model, self._policy = policy.model, policy
        asked = policy.settings.gradient_checkpointing
        self._recomputes = policy.device.type == "cuda" if asked is None else asked
        self.layout: Layout = Padded()
        self._head_is_last = False
        plain = self._trial()
        self._head_is_last = type(self.model.get_output_embeddings()) is torch.nn.Linear
        self._head_is_last = self._head_is_last and self._gives(plain, "its logits are made all at once")
        self.layout = Packed()
        self.layout = self.layout if self._gives(plain, "it trains on padded rows") else Padded()

    def head_weights(self) -> list[Tensor]:
        """Those that this module uses itself, and not by calling their owner."""
        return list(self.model.get_output_embeddings().parameters()) if self._head_is_last else []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a forward pass and its backward pass, which may compute the layers again."""
        with ExitStack() as stack:
            if isinstance(self.layout, Packed):
                stack.enter_context(fed_attention(self._policy.config))
            if self._recomputes and torch.is_grad_enabled():
                stack.enter_context(_layers_recomputed(self.model))
            yield

    def forward(self, rows: Sequence[Row], with_entropy: bool = False) -> Prediction:
        laid_out = self.layout.lay_out(rows, next(self.parameters()).device)
        arguments, sources = laid_out.arguments | {"use_cache": False}, laid_out.sources
        targets = sources.new_tensor([row.tokens[position] for row in rows for position in row.positions])
        temperatures = torch.tensor([[row.temperature] for row in rows for _ in row.positions], device=sources.device)
        masks = [mask for row in rows for mask in row.masks]
        if not self._head_is_last:
            logits, hidden = self._policy.logits_at(sources, arguments)
            return Prediction(*_read(logits, targets, temperatures, masks, with_entropy), hidden)

        head, chunks = self.model.get_output_embeddings(), len(masks) * self._policy.config.vocab_size / MOST_LOGITS

        def read_chunk(states: Tensor, part: slice) -> tuple[Tensor, Tensor]:
            # Not a call of the head, which ZeRO-3 would need every rank to make equally often.
            with self._policy.autocast():
                logits = linear(states, head.weight, head.bias)
            return _read(logits.float(), targets[part], temperatures[part], masks[part], with_entropy)

        with self._policy.autocast():
            hidden = self.model.get_decoder()(**arguments).last_hidden_state.flatten(0, 1).index_select(0, sources)
        read = _recomputed(read_chunk) if chunks > 1 and torch.is_grad_enabled() else read_chunk
        parts, first = [], 0
        for states in hidden.tensor_split(math.ceil(chunks)):
            parts.append(read(states, slice(first, first := first + len(states))))
        return Prediction(torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts]), hidden)

    @torch.no_grad()
    def _trial(self) -> Tensor:
        texts = ("a red door is open to the hall", "a red door was shut", "one two three four five six")
        rows = []
        for tokens in map(self._policy.codec.encode, texts):
            count = len(tokens) - 1
            rows.append(Row(tokens, 1.0, tuple(range(1, count + 1)), (None,) * count, (0.0,) * count, (0,) * count))
        with self.running():
            return self.forward(rows).log_probs

    def _gives(self, plain: Tensor, otherwise: str) -> bool:
        tolerance = 0.1 if self._policy.bfloat16 else 1e-4
        return passes_trial(lambda: bool((self._trial() - plain).abs().mean() <= tolerance), otherwise)


def _read(
    logits: Tensor, targets: Tensor, temperatures: Tensor, masks: Sequence[Tokens | None], with_entropy: bool
) -> tuple[Tensor, Tensor]:
    distribution = log_distribution(logits, masks, temperatures)
    log_probs = distribution.gather(-1, targets[:, None])[:, 0]
    return log_probs, entropy(distribution) if with_entropy else torch.zeros_like(log_probs)


def _recomputed(function: Any) -> Any:
    return partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)


@contextmanager
def _layers_recomputed(model: torch.nn.Module) -> Iterator[None]:
    """The model's own switch works only in training mode, which would also turn dropout on."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for layer in layers:
        layer.forward = _recomputed(layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
