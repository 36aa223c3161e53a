"""The sampler's KV cache as the flash kernel reads it, and one forward pass over it, with no mask and no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ratchet.models.flash import Spans, flash_attention, suits_flash
from ratchet.models.sampling.growths import Growth, fed_tokens, loans_of, room_for, spread


class FlashCache:
    """Holds a tensor for each layer, of shape (slot, token, key or value, head, width)."""

    def __init__(self) -> None:
        self.layers: dict[object, Tensor] = {}
        self.capacity = self.spare_slot = 0
        """The last slot belongs to no sequence. It takes what the unused lines of a CUDA graph write."""

    def reserve(self, growths: Sequence[Growth]) -> bool:
        """Make room for these sequences, and say whether the tensors had to move."""
        slots, length = max(one.slot for one in growths) + 1, max(len(one.tokens) for one in growths)
        more_slots = max(slots - self.spare_slot, 0)
        more_tokens = room_for(length) - self.capacity if length > self.capacity else 0
        if not (more_slots or more_tokens):
            return False
        self.spare_slot, self.capacity = self.spare_slot + more_slots, self.capacity + more_tokens
        for layer, held in self.layers.items():
            self.layers[layer] = pad(held, (0, 0, 0, 0, 0, 0, 0, more_tokens, 0, more_slots))
        return True


@dataclass(frozen=True)
class FlashFeed:
    cache: FlashCache
    tokens: Tensor
    positions: Tensor
    lasts: Tensor
    places: Tensor
    """Where each token's key and value go, with all slots laid end to end."""
    spans: Spans
    loans: Tensor | None = None
    """Two lines: the places to copy from, and those to copy to."""

    @classmethod
    def of(cls, cache: FlashCache, growths: Sequence[Growth], device: torch.device) -> Self:
        """The growths must be in the order of their slots."""
        slots, starts, counts = np.array([(growth.slot, growth.start, growth.count) for growth in growths]).T
        owners, offsets = spread(counts)
        firsts, positions = slots * cache.capacity, starts[owners] + offsets
        by_token = torch.as_tensor(
            np.stack([fed_tokens(growths), positions, firsts[owners] + positions]), device=device
        )
        lines = [np.append(0, counts.cumsum()), np.append(firsts, firsts[-1] + cache.capacity), starts + counts]
        query_starts, key_starts, key_counts = (torch.as_tensor(one, dtype=torch.int32, device=device) for one in lines)
        spans = Spans(query_starts, key_starts, int(counts.max()), cache.capacity, key_counts)
        loans = loans_of(growths)
        copied = None if loans is None else torch.as_tensor(loans[:2] * cache.capacity + loans[2], device=device)
        return cls(cache, by_token[0], by_token[1], query_starts[1:] - 1, by_token[2], spans, copied)

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        query = query[0].transpose(0, 1).bfloat16()
        fresh = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1).bfloat16()
        if layer not in self.cache.layers:
            if not suits_flash(query, *fresh.unbind(1)):
                raise ValueError("heads of a width that the flash kernel does not take")
            self.cache.layers[layer] = fresh.new_zeros(self.cache.spare_slot + 1, self.cache.capacity, *fresh.shape[1:])
        held = self.cache.layers[layer].flatten(0, 1)
        held.index_copy_(0, self.places, fresh)
        if self.loans is not None:
            held.index_copy_(0, self.loans[1], held.index_select(0, self.loans[0]))
        return flash_attention(query, held[:, 0], held[:, 1], self.spans, scale, window)[None]
