"""Derives seeds from a position in the run, such as a stage and a step, so that resuming needs no RNG state."""

import hashlib
import random
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def derive_seed(*position: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(position).encode()).digest()[:8]) >> 1


def generator(*position: object) -> random.Random:
    return random.Random(derive_seed(*position))


def shuffled(items: Iterable[Item], *position: object) -> list[Item]:
    order = list(items)
    generator(*position).shuffle(order)
    return order
