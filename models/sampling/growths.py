"""What each slot's sequence gains in one forward pass, and which of it can be copied from another slot."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ratchet.models.layouts import Indices

# Fewer tokens than this are cheaper to compute again than to look for in other slots.
_LEAST_BORROWED = 4


def shared_length(held: list[int], wanted: list[int]) -> int:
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
    tokens: list[int]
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
    previous: list[int] = []
    owners = np.zeros(0, np.int64)
    for growth in ordered:
        lent, owners = owners, np.full(len(growth.tokens), growth.slot)
        if (shared := shared_length(previous, growth.tokens)) >= growth.start + _LEAST_BORROWED:
            growth.lenders = owners[growth.start : shared] = lent[growth.start : shared]
            growth.start = shared
        previous = growth.tokens
    return ordered


def fed_tokens(growths: Sequence[Growth]) -> Indices:
    return np.fromiter(chain.from_iterable(growth.tokens[growth.start :] for growth in growths), np.int64)


def loans_of(growths: Sequence[Growth]) -> Indices | None:
    """Return three lines, with the lender, the borrower and the position of each token that is copied."""
    loans = [
        (growth.lenders, np.full(len(growth.lenders), growth.slot), np.arange(-len(growth.lenders), 0) + growth.start)
        for growth in growths
        if growth.lenders is not None
    ]
    return np.concatenate(loans, axis=1) if loans else None


def spread(counts: Indices) -> tuple[Indices, Indices]:
    """Lay runs of these lengths end to end, and return each element's run and its place in that run."""
    firsts = counts.cumsum() - counts
    return np.repeat(np.arange(len(counts)), counts), np.arange(counts.sum()) - np.repeat(firsts, counts)


def room_for(length: int) -> int:
    """A cache grows by a quarter at a time, since growing copies it."""
    return length * 5 // 4 + 32
