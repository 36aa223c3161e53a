"""Next-token logits for many growing sequences, each with its own KV cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from ratchet.models.policy import Policy
from ratchet.prompts.codec import Tokens

_ATTENTION = "ratchet_slots"
# What models call their cache, from the newest name to the oldest.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class Decoder(Protocol):
    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens]) -> Tensor: ...

    def reset(self) -> None: ...


def shared_length(held: Tokens, wanted: Tokens) -> int:
    """How much of `wanted` need not be fed again. Its last token always is, since that gives the logits."""
    if wanted[: len(held)] == held:
        return min(len(held), len(wanted) - 1)
    return next((n for n, (old, new) in enumerate(zip(held, wanted[:-1], strict=False)) if old != new), len(wanted) - 1)


class _Feed:
    """One forward pass: the new tokens of several slots, packed into one sequence with no padding."""

    def __init__(
        self, caches: dict[object, Tensor], slots: Sequence[int], spans: Sequence[range], device: torch.device
    ):
        self._caches = caches
        self._slot_count, self._length = max(slots) + 1, max(span.stop for span in spans)
        counts, starts = np.array([len(span) for span in spans]), np.array([span.start for span in spans])
        owners = np.repeat(np.arange(len(slots)), counts)
        offsets = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        self._slots, self._owners, self._offsets, self.positions, self.lasts, self._query_positions = (
            torch.as_tensor(values, device=device)
            for values in (
                np.array(slots),
                owners,
                offsets,
                starts[owners] + offsets,
                counts.cumsum() - 1,
                starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1),
            )
        )
        self._distances = (self._query_positions[:, :, None] - torch.arange(self._length, device=device)).unsqueeze(1)
        self._causal = self._distances >= 0

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        keys, values = self._remember(layer, torch.stack([key[0], value[0]]))
        queries = query.new_zeros(*self._query_positions.shape, query.shape[1], query.shape[3], dtype=keys.dtype)
        queries[self._owners, self._offsets] = query[0].transpose(0, 1).to(keys.dtype)
        visible = self._causal & (self._distances < window) if window else self._causal
        attended = scaled_dot_product_attention(
            queries.transpose(1, 2), keys, values, visible, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
        )
        return attended.transpose(1, 2)[self._owners, self._offsets].unsqueeze(0)

    def _remember(self, layer: object, fresh: Tensor) -> tuple[Tensor, Tensor]:
        """Store (key or value, head, token, width) in the cache: (slot, token, key or value, head, width)."""
        cache = self._caches.get(layer)
        if cache is None:
            dtype = torch.bfloat16 if torch.is_autocast_enabled(fresh.device.type) else fresh.dtype
            cache = fresh.new_zeros(0, 0, 2, fresh.shape[1], fresh.shape[3], dtype=dtype)
        if self._slot_count > cache.shape[0] or self._length > cache.shape[1]:
            more_tokens = self._length * 5 // 4 + 32 - cache.shape[1] if self._length > cache.shape[1] else 0
            more_slots = max(self._slot_count - cache.shape[0], 0)
            cache = self._caches[layer] = pad(cache, (0, 0, 0, 0, 0, 0, 0, more_tokens, 0, more_slots))
        cache[self._slots[self._owners], self.positions] = fresh.permute(2, 0, 1, 3).to(cache.dtype)
        used = cache[:, : self._length].index_select(0, self._slots).permute(2, 0, 3, 1, 4)
        return used[0], used[1]


def _slot_attention(
    module: object, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, feed: _Feed, **options: Any
) -> tuple[Tensor, None]:
    if options.get("softcap") or options.get("s_aux") is not None:
        raise NotImplementedError("soft-capped attention and attention sinks")
    return feed.attend(module, query, key, value, scaling, options.get("sliding_window")), None


AttentionInterface.register(_ATTENTION, _slot_attention)


class PackedDecoder:
    """Batched, for models whose only memory of earlier tokens is standard attention."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.reset()

    def reset(self) -> None:
        self._held: dict[int, Tokens] = {}
        self._caches: dict[object, Tensor] = {}

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens]) -> Tensor:
        spans = [
            range(shared_length(self._held.get(slot, ()), tokens), len(tokens))
            for slot, tokens in zip(slots, sequences, strict=True)
        ]
        parts = self._parts(spans)
        logits = [self._feed(slots[part], sequences[part], spans[part]) for part in parts]
        self._held.update(zip(slots, sequences, strict=True))
        return torch.cat(logits)

    def _parts(self, spans: Sequence[range]) -> Iterator[slice]:
        """Long prompts go through a few at a time, which bounds the memory that attention needs."""
        first = longest = 0
        for number, span in enumerate(spans):
            longest = max(longest, len(span))
            if number > first and longest * (number - first + 1) > self._policy.settings.microbatch_tokens:
                yield slice(first, number)
                first, longest = number, len(span)
        yield slice(first, None)

    def _feed(self, slots: Sequence[int], sequences: Sequence[Tokens], spans: Sequence[range]) -> Tensor:
        device = self._policy.device
        feed = _Feed(self._caches, slots, spans, device)
        fresh = chain.from_iterable(tokens[span.start :] for tokens, span in zip(sequences, spans, strict=True))
        inputs = {
            "input_ids": torch.as_tensor(np.fromiter(fresh, np.int64), device=device).unsqueeze(0),
            "position_ids": feed.positions.unsqueeze(0),
            "use_cache": False,
            "feed": feed,
        }
        with self._slot_attention():
            return self._policy.logits_at(feed.lasts, inputs)[0]

    @contextmanager
    def _slot_attention(self) -> Iterator[None]:
        config = self._policy.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            yield
        finally:
            config._attn_implementation = usual


class SerialDecoder:
    """One sequence at a time through the model's own cache, which works for every architecture."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.reset()

    def reset(self) -> None:
        self._held: dict[int, tuple[Tokens, dict[str, Any]]] = {}

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens]) -> Tensor:
        return torch.stack([self._advance(slot, tokens) for slot, tokens in zip(slots, sequences, strict=True)])

    def _advance(self, slot: int, tokens: Tokens) -> Tensor:
        held, cache = self._held.get(slot, ((), {}))
        # Recurrent layers can neither step back nor, in some models, take several tokens onto a cache.
        if not cache or tokens[:-1] != held:
            held, cache = (), {}
        with self._policy.autocast():
            fresh = torch.tensor([tokens[len(held) :]], device=self._policy.device)
            output = self._policy.model(input_ids=fresh, use_cache=True, **cache)
        self._held[slot] = tokens, {name: output[name] for name in [n for n in _CACHE_NAMES if n in output][:1]}
        logits: Tensor = output.logits[0, -1].float().clone()
        return logits


def best_decoder(policy: Policy) -> Decoder:
    """The packed decoder, if on a trial it gives what the model's plain forward pass gives."""
    packed = PackedDecoder(policy)
    first, second = policy.codec.encode("one two three four five six"), policy.codec.encode("a red door is open")
    try:
        packed.next_logits([0, 1], [first[:-1], second[:2]])
        trial = packed.next_logits([0, 1], [first, second])
    except (TypeError, ValueError, KeyError, AttributeError, RuntimeError):
        return SerialDecoder(policy)
    packed.reset()
    plain = SerialDecoder(policy).next_logits([0, 1], [first, second])
    tolerance = 0.1 if policy.bfloat16 else 1e-3
    return packed if (trial - plain).norm() <= tolerance * plain.norm() else SerialDecoder(policy)
