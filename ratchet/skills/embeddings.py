"""Embeddings, each computed once and then shared by every process of the workspace."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Embedder = Callable[[str], Vector]
"""From a text to a vector of length 1."""

FORMAT_VERSION = 1
_LOCK_SECONDS = 60


def cached(embed: Embedder, folder: Path) -> Embedder:
    """`folder` must belong to this one embedder."""
    folder.mkdir(parents=True, exist_ok=True)

    @cache
    def lookup(text: str) -> Vector:
        with (
            closing(sqlite3.connect(folder / f"v{FORMAT_VERSION}.sqlite", timeout=_LOCK_SECONDS)) as database,
            database,
        ):
            database.execute("CREATE TABLE IF NOT EXISTS embedding (text TEXT PRIMARY KEY, vector BLOB)")
            if row := database.execute("SELECT vector FROM embedding WHERE text = ?", (text,)).fetchone():
                return np.frombuffer(row[0], np.float32)
            vector = embed(text)
            database.execute("INSERT OR IGNORE INTO embedding VALUES (?, ?)", (text, vector.tobytes()))
            return vector

    return lookup


def cosine(embed: Embedder, first: str, second: str) -> float:
    return float(embed(first) @ embed(second))
