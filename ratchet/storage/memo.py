"""Small results that are dear to compute, kept for every thread and process of a workspace."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

FORMAT_VERSION = 1
_LOCK_SECONDS = 60


def remembered(folder: Path, key: str, compute: Callable[[], bytes]) -> bytes:
    """Return the value stored under `key`, or compute and store it. Nothing is stored if `compute` raises."""
    # The key is hashed, since the text of some tasks must not be stored.
    key = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / f"v{FORMAT_VERSION}.sqlite", timeout=_LOCK_SECONDS)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
        if row := database.execute("SELECT value FROM memo WHERE key = ?", (key,)).fetchone():
            return bytes(row[0])
        value = compute()
        database.execute("INSERT OR IGNORE INTO memo VALUES (?, ?)", (key, value))
        return value
