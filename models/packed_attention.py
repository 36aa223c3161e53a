"""Attention over packed rows, in which each row's own tokens see the whole of that row, wherever its prefix lies."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from ratchet.models.devices import uploaded
from ratchet.models.flash import Spans, flash_attention, suits_flash


@dataclass
class PackedAttention:
    key_places: Tensor
    """For each row in turn, the places of all its tokens in the packed sequence."""
    query_counts: list[int]
    key_counts: list[int]

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        # The flash kernel is called below autocast, which would otherwise bring the three to one type.
        kind = query.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else query.dtype
        query, key, value = (part[0].transpose(0, 1).to(dtype) for part in (query, key, value))
        key, value = key.index_select(0, self.key_places), value.index_select(0, self.key_places)
        if suits_flash(query, key, value):
            return flash_attention(query, key, value, self._spans, scale, window)[None]
        return self._row_by_row(query, key, value, scale, window)[None]

    def _row_by_row(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        """The other kernels would compute every pair of tokens in the micro-batch, and then mask most of them."""
        attention = partial(scaled_dot_product_attention, scale=scale, enable_gqa=query.shape[1] != key.shape[1])
        parts = query.split(self.query_counts), key.split(self.key_counts), value.split(self.key_counts)
        attended = [
            attention(_heads_first(query), _heads_first(key), _heads_first(value), mask)[0].transpose(0, 1)
            for query, key, value, mask in zip(*parts, self._masks(window), strict=True)
        ]
        return torch.cat(attended)

    @cached_property
    def _spans(self) -> Spans:
        starts = [list(accumulate(counts, initial=0)) for counts in (self.query_counts, self.key_counts)]
        query_starts, key_starts = uploaded(starts, self.key_places.device, torch.int32)
        return Spans(query_starts, key_starts, max(self.query_counts), max(self.key_counts))

    @cached_property
    def _masks(self) -> Any:
        sizes = list(zip(self.query_counts, self.key_counts, strict=True))
        device = self.key_places.device
        return cache(lambda window: [_visible(queries, keys, window, device) for queries, keys in sizes])


def _visible(queries: int, keys: int, window: int | None, device: torch.device) -> Tensor:
    if window is None or keys <= window:
        # On CUDA this is no tensor, but an instruction to the fused kernel.
        return causal_lower_right(queries, keys)
    everything = torch.ones(queries, keys, dtype=torch.bool, device=device)
    return everything.tril(keys - queries).triu(keys - queries - window + 1)


def _heads_first(tokens: Tensor) -> Tensor:
    return tokens.transpose(0, 1)[None]
