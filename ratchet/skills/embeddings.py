"""Embeddings, each computed once and then shared by every process of the workspace."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ratchet.storage.memo import remembered

Vector = NDArray[np.float32]
Embedder = Callable[[str], Vector]
"""A function that maps a text to a vector of length 1."""


def cached(embed: Embedder, folder: Path) -> Embedder:
    """Wrap an embedder with a cache in memory and in `folder`, which no other embedder may use."""
    return cache(lambda text: np.frombuffer(remembered(folder, text, lambda: embed(text).tobytes()), np.float32))


def cosine(embed: Embedder, first: str, second: str) -> float:
    return float(embed(first) @ embed(second))
