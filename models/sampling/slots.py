"""The sampler's KV cache for any device, with one slot for each sequence, and one forward pass over it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from ratchet.models.layouts import Indices
from ratchet.models.sampling.growths import Growth, fed_tokens, loans_of, room_for, spread

# Slots whose numbers of new tokens lie between the same two of these attend together, padded to the largest.
_COUNT_STEPS = (1, 16, 64, 256, 1024)


class _Block:
    """Slots that attend in one call."""

    def __init__(self, slots: Indices, starts: Indices, counts: Indices, firsts: Indices, device: torch.device) -> None:
        owners, offsets = spread(counts)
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
        owners, offsets = spread(counts)
        self.tokens, self._slots, self.positions, self.lasts = (
            torch.as_tensor(values, device=device)
            for values in (fed_tokens(growths), slots[owners], starts[owners] + offsets, counts.cumsum() - 1)
        )
        alike: dict[int, list[int]] = defaultdict(list)
        for number, growth in enumerate(growths):
            alike[bisect_left(_COUNT_STEPS, growth.count)].append(number)
        firsts = counts.cumsum() - counts
        self._blocks = [
            _Block(slots[some], starts[some], counts[some], firsts[some], device) for some in alike.values()
        ]
        loans = loans_of(growths)
        self._loans = None if loans is None else torch.as_tensor(loans, device=device)

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        cache = self._remember(layer, torch.stack([key[0], value[0]]).permute(2, 0, 1, 3))
        query = query[0].transpose(0, 1).to(cache.dtype)
        result = query.new_empty(query.shape)
        for block in self._blocks:
            block.attend(query, cache, scale, window, result)
        return result[None]

    def _remember(self, layer: object, fresh: Tensor) -> Tensor:
        """Store (token, key or value, head, width) in the cache: (slot, key or value, head, token, width)."""
        cache = self._caches.get(layer)
        if cache is None:
            dtype = torch.bfloat16 if torch.is_autocast_enabled(fresh.device.type) else fresh.dtype
            cache = fresh.new_zeros(0, 2, fresh.shape[2], 0, fresh.shape[3], dtype=dtype)
        if self._slot_count > cache.shape[0] or self._length > cache.shape[3]:
            more_tokens = room_for(self._length) - cache.shape[3] if self._length > cache.shape[3] else 0
            more_slots = max(self._slot_count - cache.shape[0], 0)
            cache = self._caches[layer] = pad(cache, (0, 0, 0, more_tokens, 0, 0, 0, 0, 0, more_slots))
        cache[self._slots, :, :, self.positions] = fresh.to(cache.dtype)
        if self._loans is not None:
            lenders, borrowers, places = self._loans
            cache[borrowers, :, :, places] = cache[lenders, :, :, places]
        return cache
