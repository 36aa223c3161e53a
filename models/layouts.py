"""How rows are cut into micro-batches, and how each is laid out as a model's input."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from ratchet.models.rope import LengthBands
from ratchet.training.samples import Row

Indices = NDArray[np.int64]
# Attention reads a shared prefix once for each row. This bounds those copies, as a multiple of the tokens fed.
_MOST_KEYS_PER_TOKEN = 8
# A padded micro-batch holds no row that is shorter than this share of its longest.
_LEAST_FILL = 0.6


@dataclass(frozen=True)
class Input:
    arguments: dict[str, Any]
    sources: Tensor
    """For each target, the place in the flattened input from which it is predicted."""


class Layout(Protocol):
    def cut(self, rows: Sequence[Row], most_tokens: int) -> Iterator[list[int]]:
        """Cut rows into micro-batches, and return the indices of the rows in each."""

    def lay_out(self, rows: Sequence[Row], device: torch.device) -> Input: ...


def cut_for_ranks(layout: Layout, rows: Sequence[Row], most_tokens: int, ranks: int) -> list[list[int]]:
    """Cut the smallest micro-batches that need no more rounds, so that no rank idles while another has several rows."""
    batches = list(layout.cut(rows, most_tokens))
    if ranks == 1:
        return batches
    places = len(batches) + -len(batches) % ranks
    least = bisect_left(range(most_tokens), True, key=lambda tokens: len(list(layout.cut(rows, tokens))) <= places)
    return list(layout.cut(rows, least))


@dataclass(frozen=True)
class Banded:
    """Wraps another layout, so that no micro-batch mixes rows that get different rotary frequencies."""

    layout: Layout
    bands: LengthBands

    def cut(self, rows: Sequence[Row], most_tokens: int) -> Iterator[list[int]]:
        for group in self.bands.grouped(max(row.positions) for row in rows):
            for members in self.layout.cut([rows[number] for number in group], most_tokens):
                yield [group[member] for member in members]

    def lay_out(self, rows: Sequence[Row], device: torch.device) -> Input:
        return self.layout.lay_out(rows, device)


def _read_tokens(row: Row) -> Indices:
    """Return the tokens that the model must read. Nothing is predicted from the last target or what follows it."""
    return np.array(row.tokens[: max(row.positions)], dtype=np.int64)


def common_length(first: Indices, second: Indices) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class Packed:
    """Packs rows into one sequence with no padding. A prefix shared with the row before is not repeated."""

    def cut(self, rows: Sequence[Row], most_tokens: int) -> Iterator[list[int]]:
        members: list[int] = []
        previous, fed, keys = np.zeros(0, np.int64), 0, 0
        # In this order, a row shares no more with any earlier row than with its neighbour.
        for number in sorted(range(len(rows)), key=lambda number: rows[number].tokens[: max(rows[number].positions)]):
            tokens = _read_tokens(rows[number])
            fed, keys = fed + len(tokens) - common_length(previous, tokens), keys + len(tokens)
            if members and (fed > most_tokens or keys > _MOST_KEYS_PER_TOKEN * most_tokens):
                yield members
                members, fed, keys = [], len(tokens), len(tokens)
            members.append(number)
            previous = tokens
        if members:
            yield members

    def lay_out(self, rows: Sequence[Row], device: torch.device) -> Input:
        previous = path = np.zeros(0, np.int64)
        fresh, positions, paths, sources, fed = [], [], [], [], 0
        for row in rows:
            tokens = _read_tokens(row)
            shared = common_length(previous, tokens)
            path = np.concatenate([path[:shared], np.arange(fed, fed := fed + len(tokens) - shared)])
            sources.append(path[np.array(row.positions) - 1])
            if shared < len(tokens):
                fresh.append(tokens[shared:])
                positions.append(np.arange(shared, len(tokens)))
                paths.append(path)
            previous = tokens

        def joined(parts: Sequence[Indices]) -> Tensor:
            return torch.as_tensor(np.concatenate(parts), device=device)

        attention = _PackedAttention(joined(paths), [len(part) for part in fresh], [len(path) for path in paths])
        arguments = {"input_ids": joined(fresh)[None], "position_ids": joined(positions)[None], "feed": attention}
        return Input(arguments, joined(sources))


@dataclass
class _PackedAttention:
    """Attention in which each row's own tokens see the whole of that row, wherever its prefix lies."""

    key_places: Tensor
    query_counts: list[int]
    key_counts: list[int]

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        # The flash kernel is called below autocast, which would otherwise bring the three to one type.
        kind = query.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else query.dtype
        keys, values = (
            part[0].transpose(0, 1).to(dtype).index_select(0, self.key_places).split(self.key_counts)
            for part in (key, value)
        )
        queries = query[0].transpose(0, 1).to(dtype).split(self.query_counts)
        attention = partial(scaled_dot_product_attention, scale=scale, enable_gqa=query.shape[1] != key.shape[1])
        attended = [
            attention(_heads_first(query), _heads_first(key), _heads_first(value), mask)[0].transpose(0, 1)
            for query, key, value, mask in zip(queries, keys, values, self._masks(window), strict=True)
        ]
        return torch.cat(attended)[None]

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


class Padded:
    """Pads rows into a rectangle, which every architecture takes. Padding on the right needs no attention mask."""

    def cut(self, rows: Sequence[Row], most_tokens: int) -> Iterator[list[int]]:
        members: list[int] = []
        lengths = [max(row.positions) for row in rows]
        for number in sorted(range(len(rows)), key=lambda number: -lengths[number]):
            longest = lengths[members[0]] if members else 0
            full = longest * (len(members) + 1) > most_tokens
            if full or (lengths[number] < _LEAST_FILL * longest and longest * len(members) > 512):
                yield members
                members = []
            members.append(number)
        if members:
            yield members

    def lay_out(self, rows: Sequence[Row], device: torch.device) -> Input:
        length = max(max(row.positions) for row in rows)
        padded = np.zeros((len(rows), length), dtype=np.int64)
        for number, row in enumerate(rows):
            padded[number, : max(row.positions)] = _read_tokens(row)
        sources = [number * length + position - 1 for number, row in enumerate(rows) for position in row.positions]
        return Input({"input_ids": torch.as_tensor(padded, device=device)}, torch.tensor(sources, device=device))


def _heads_first(tokens: Tensor) -> Tensor:
    return tokens.transpose(0, 1)[None]
