"""The sampler's KV cache, with one slot for each sequence, and one forward pass over it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from ratchet.models.layouts import Indices
from ratchet.prompts.codec import Tokens

# Fewer tokens than this are cheaper to compute again than to look for in other slots.
_LEAST_BORROWED = 4
# Slots whose numbers of new tokens lie between the same two of these attend together, padded to the largest.
_COUNT_STEPS = (1, 16, 64, 256, 1024)


def shared_length(held: Tokens, wanted: Tokens) -> int:
    """Count the leading tokens of `wanted` that the cache holds. The last is always fed, since it gives the logits."""
    low, high = 0, min(len(held), len(wanted) - 1)
    if wanted[:high] == held[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if wanted[low:middle] == held[low:middle] else (low, middle)
    return low


@dataclass(slots=True)
class Growth:
    """A slot's sequence: what its cache holds already, then what is copied from other slots, then what is fed."""

    slot: int
    tokens: Tokens
    start: int
    """The position of the first token that is fed to the model."""
    lenders: Indices | None = None
    """For each of the places just before `start` that are copied, the slot that computed it."""

    @property
    def count(self) -> int:
        return len(self.tokens) - self.start


def with_prefixes_borrowed(growths: list[Growth]) -> list[Growth]:
    """Let slots copy a shared prefix from the slot that computes it. Each lender comes before its borrowers."""
    if all(growth.count <= _LEAST_BORROWED for growth in growths):
        return growths
    ordered = sorted(growths, key=lambda growth: growth.tokens)
    previous: Tokens = ()
    owners = np.zeros(0, np.int64)
    for growth in ordered:
        lent, owners = owners, np.full(len(growth.tokens), growth.slot)
        if (shared := shared_length(previous, growth.tokens)) >= growth.start + _LEAST_BORROWED:
            growth.lenders = owners[growth.start : shared] = lent[growth.start : shared]
            growth.start = shared
        previous = growth.tokens
    return ordered


def _spread(counts: Indices) -> tuple[Indices, Indices]:
    """Lay runs of these lengths end to end, and return each element's run and its place in that run."""
    return np.repeat(np.arange(len(counts)), counts), np.arange(counts.sum()) - np.repeat(
        counts.cumsum() - counts, counts
    )


class _Block:
    """Slots that attend in one call."""

    def __init__(self, slots: Indices, starts: Indices, counts: Indices, firsts: Indices, device: torch.device) -> None:
        owners, offsets = _spread(counts)
        self._length, low, high = int((starts + counts).max()), int(slots.min()), int(slots.max()) + 1
        # Attending in a few idle slots as well costs less than copying the others out of the cache.
        in_place = high - low <= 2 * len(slots)
        lines = slots - low if in_place else np.arange(len(slots))
        positions = np.zeros((lines.max() + 1, counts.max()), np.int64)
        positions[lines] = starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        self._slots = slice(low, high) if in_place else torch.as_tensor(slots, device=device)
        self._places, self._lines, self._offsets, self._positions = (
            torch.as_tensor(values, device=device)
            for values in (firsts[owners] + offsets, lines[owners], offsets, positions[:, None, :, None])
        )
        self._masks: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, cache: Tensor, scale: float, window: int | None, result: Tensor) -> None:
        keys, values = cache[self._slots, :, :, : self._length].unbind(1)
        queries = query.new_zeros(self._positions.shape[0], self._positions.shape[2], *query.shape[1:])
        queries[self._lines, self._offsets] = query[self._places]
        attention = partial(
            scaled_dot_product_attention, key=keys, value=values, attn_mask=self._mask(window), scale=scale
        )
        # Queries are grouped by key head here, since `enable_gqa` with a mask may copy the cache for each head.
        grouped = queries.unflatten(2, (keys.shape[1], -1))
        if grouped.shape[1] == 1:
            attended = attention(grouped[:, 0])[:, None]
        else:
            attended = torch.stack([attention(one.transpose(1, 2)).transpose(1, 2) for one in grouped.unbind(3)], 3)
        result[self._places] = attended.flatten(2, 3)[self._lines, self._offsets]

    def _mask(self, window: int | None) -> Tensor:
        if window not in self._masks:
            places = torch.arange(self._length, device=self._positions.device)
            visible = places <= self._positions
            self._masks[window] = visible & (places > self._positions - window) if window else visible
        return self._masks[window]


class SlotFeed:
    """One forward pass: the new tokens of several slots, packed into one sequence with no padding."""

    def __init__(self, caches: dict[object, Tensor], growths: Sequence[Growth], device: torch.device) -> None:
        self._caches = caches
        slots, starts, counts = np.array([(growth.slot, growth.start, growth.count) for growth in growths]).T
        self._slot_count, self._length = int(slots.max()) + 1, int((starts + counts).max())
        owners, offsets = _spread(counts)
        tokens = np.fromiter(chain.from_iterable(growth.tokens[growth.start :] for growth in growths), np.int64)
        self.tokens, self._slots, self.positions, self.lasts = (
            torch.as_tensor(values, device=device)
            for values in (tokens, slots[owners], starts[owners] + offsets, counts.cumsum() - 1)
        )
        alike: dict[int, list[int]] = defaultdict(list)
        for number, growth in enumerate(growths):
            alike[bisect_left(_COUNT_STEPS, growth.count)].append(number)
        firsts = counts.cumsum() - counts
        self._blocks = [
            _Block(slots[some], starts[some], counts[some], firsts[some], device) for some in alike.values()
        ]
        loans = [
            (
                growth.lenders,
                np.full(len(growth.lenders), growth.slot),
                np.arange(-len(growth.lenders), 0) + growth.start,
            )
            for growth in growths
            if growth.lenders is not None
        ]
        self._loans = torch.as_tensor(np.concatenate(loans, axis=1), device=device) if loans else None

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        fresh = torch.stack([key[0], value[0]]).permute(2, 0, 1, 3)
        return self.attend_by_token(layer, query[0].transpose(0, 1), fresh, scale, window)[None]

    def attend_by_token(
        self, layer: object, query: Tensor, fresh: Tensor, scale: float, window: int | None = None
    ) -> Tensor:
        """`query` and the result are (token, head, width). `fresh` is (token, key or value, head, width)."""
        cache = self._remember(layer, fresh)
        query = query.to(cache.dtype)
        result = query.new_empty(query.shape)
        for block in self._blocks:
            block.attend(query, cache, scale, window, result)
        return result

    def _remember(self, layer: object, fresh: Tensor) -> Tensor:
        """Store (token, key or value, head, width) in the cache: (slot, key or value, head, token, width)."""
        cache = self._caches.get(layer)
        if cache is None:
            dtype = torch.bfloat16 if torch.is_autocast_enabled(fresh.device.type) else fresh.dtype
            cache = fresh.new_zeros(0, 2, fresh.shape[2], 0, fresh.shape[3], dtype=dtype)
        if self._slot_count > cache.shape[0] or self._length > cache.shape[3]:
            more_tokens = self._length * 5 // 4 + 32 - cache.shape[3] if self._length > cache.shape[3] else 0
            more_slots = max(self._slot_count - cache.shape[0], 0)
            cache = self._caches[layer] = pad(cache, (0, 0, 0, more_tokens, 0, 0, 0, 0, 0, more_slots))
        cache[self._slots, :, :, self.positions] = fresh.to(cache.dtype)
        if self._loans is not None:
            lenders, borrowers, places = self._loans
            cache[borrowers, :, :, places] = cache[lenders, :, :, places]
        return cache
