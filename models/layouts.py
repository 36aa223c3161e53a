"""How rows are cut into micro-batches, and how each is laid out as a model's input."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ratchet.models.devices import uploaded
from ratchet.models.packed_attention import PackedAttention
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


Cut = Callable[[int], Iterator[list[int]]]
"""Cuts some rows into micro-batches of at most so many tokens, and yields the indices of the rows in each."""


class Layout(Protocol):
    def cutting(self, rows: Sequence[Row]) -> Cut:
        """Read the rows once, so that they can be cut to several sizes at little cost."""

    def lay_out(self, rows: Sequence[Row], device: torch.device) -> Input: ...


def cut_for_ranks(layout: Layout, rows: Sequence[Row], most_tokens: int, ranks: int) -> list[list[int]]:
    """Cut the smallest micro-batches that need no more rounds, so that no rank idles while another has several rows."""
    cut = layout.cutting(rows)
    batches = list(cut(most_tokens))
    if ranks == 1:
        return batches
    places = len(batches) + -len(batches) % ranks
    least = bisect_left(range(most_tokens), True, key=lambda tokens: len(list(cut(tokens))) <= places)
    return list(cut(least))


@dataclass(frozen=True)
class Banded:
    """Wraps another layout, so that no micro-batch mixes rows that get different rotary frequencies."""

    layout: Layout
    bands: LengthBands

    def cutting(self, rows: Sequence[Row]) -> Cut:
        groups = self.bands.grouped(max(row.positions) for row in rows)
        cuts = [(group, self.layout.cutting([rows[number] for number in group])) for group in groups]
        return lambda most: ([group[member] for member in members] for group, cut in cuts for members in cut(most))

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

    def cutting(self, rows: Sequence[Row]) -> Cut:
        sizes, previous = [], np.zeros(0, np.int64)
        # In this order, a row shares no more with any earlier row than with its neighbour.
        for number in sorted(range(len(rows)), key=lambda number: rows[number].tokens[: max(rows[number].positions)]):
            tokens = _read_tokens(rows[number])
            sizes.append((number, len(tokens), common_length(previous, tokens)))
            previous = tokens
        return partial(self._cut, sizes)

    @staticmethod
    def _cut(sizes: Sequence[tuple[int, int, int]], most_tokens: int) -> Iterator[list[int]]:
        members: list[int] = []
        fed = keys = 0
        for number, length, shared in sizes:
            fed, keys = fed + length - shared, keys + length
            if members and (fed > most_tokens or keys > _MOST_KEYS_PER_TOKEN * most_tokens):
                yield members
                members, fed, keys = [], length, length
            members.append(number)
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
            return uploaded(np.concatenate(parts), device)

        attention = PackedAttention(joined(paths), [len(part) for part in fresh], [len(path) for path in paths])
        arguments = {"input_ids": joined(fresh)[None], "position_ids": joined(positions)[None], "feed": attention}
        return Input(arguments, joined(sources))


class Padded:
    """Pads rows into a rectangle, which every architecture takes. Padding on the right needs no attention mask."""

    def cutting(self, rows: Sequence[Row]) -> Cut:
        return partial(self._cut, [max(row.positions) for row in rows])

    @staticmethod
    def _cut(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
        members: list[int] = []
        for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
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
        return Input({"input_ids": uploaded(padded, device)}, uploaded(sources, device))
