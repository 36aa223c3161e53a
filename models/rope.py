"""Keeps each sequence's rotary embedding its own, in models that choose it by the length of the input.

LongRoPE and dynamic NTK scaling take the frequencies of a whole forward pass from its last position. Lengths that get
the same frequencies form a band. Only sequences of one band may share a pass, a prefix or a KV cache.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

import torch

from ratchet.training.samples import Row, row_with_targets

Value = TypeVar("Value")


class LengthBands:
    def __init__(self, config: Any) -> None:
        parameters = getattr(config, "rope_parameters", None) or {}
        # A model with several kinds of layer has a set of parameters for each kind.
        ropes = [one for one in parameters.values() if isinstance(one, Mapping)] or [parameters]
        self._switches = [
            rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
            for rope in ropes
            if "long_factor" in rope
        ]
        is_dynamic = any("dynamic" in rope.get("rope_type", "") for rope in ropes)
        self._stretches_after: int | None = config.max_position_embeddings if is_dynamic else None
        self.are_several = bool(self._switches) or is_dynamic

    def band_of(self, length: int) -> int:
        """Dynamic scaling gives every length beyond the model's context a band of its own."""
        stretch = max(length - self._stretches_after, 0) if self._stretches_after else 0
        return stretch + sum(length > switch for switch in self._switches)

    def grouped(self, lengths: Iterable[int]) -> list[list[int]]:
        """Return the indices of the lengths in each band."""
        groups: dict[int, list[int]] = defaultdict(list)
        for number, length in enumerate(lengths):
            groups[self.band_of(length)].append(number)
        return list(groups.values())

    def selections(self, row: Row) -> Iterator[list[bool]]:
        """Divide a row's targets, in order, by the band of the tokens before each, which is how they were sampled."""
        first, count = 0, len(row.positions)
        for _, positions in groupby(row.positions, self.band_of):
            end = first + len(list(positions))
            yield [first <= target < end for target in range(count)]
            first = end

    def pieces(self, rows: Sequence[Row]) -> tuple[list[int], list[Row]]:
        """Split rows so that each piece has targets in one band. The first list has the index of each piece's row."""
        if not self.are_several:
            return list(range(len(rows))), list(rows)
        split = [(n, row_with_targets(row, chosen)) for n, row in enumerate(rows) for chosen in self.selections(row)]
        return [number for number, _ in split], [piece for _, piece in split]


def joined(row_count: int, owners: Sequence[int], values: Mapping[int, Iterable[Value]]) -> list[list[Value]]:
    """Put the values of the pieces that `LengthBands.pieces` made together again, into one list for each row."""
    rows: list[list[Value]] = [[] for _ in range(row_count)]
    for piece in sorted(values):
        rows[owners[piece]] += values[piece]
    return rows


def forget_earlier_lengths(model: torch.nn.Module) -> None:
    """Dynamic scaling keeps the frequencies of the longest earlier pass, until it is given a short one."""

    def rewind(rotary: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if "position_ids" in keywords:
            rotary.forward(*arguments, **keywords | {"position_ids": 0 * keywords["position_ids"]})
        else:
            rotary.forward(arguments[0], 0 * arguments[1], *arguments[2:], **keywords)

    for module in model.modules():
        if hasattr(module, "original_max_seq_len") and "dynamic" in str(getattr(module, "rope_type", "")):
            module.register_forward_pre_hook(rewind, with_kwargs=True)
