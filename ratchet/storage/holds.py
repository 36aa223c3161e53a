"""Tells `ratchet gc` which keys of a store some process is using.

Each key stands for one byte of an empty file. A process that uses the key has a shared lock on that byte until it
ends, however it ends, and gc removes only what it can lock alone. One descriptor thus serves any number of keys.
"""

import fcntl
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_STORES_HELD = 16
"""A process that opens one workspace after another lets go of the earliest, so as not to run out of descriptors."""
_descriptors: dict[Path, int] = {}
_opening = threading.Lock()


def hold(file: Path, key: str) -> None:
    """Keep gc from the key for as long as this process lives. If gc is removing it just now, wait for that."""
    # A workspace that is mounted read-only can still be read.
    with suppress(OSError), _opening:
        fcntl.lockf(_descriptor(file), fcntl.LOCK_SH, 1, _byte(key))


@contextmanager
def unheld(file: Path, keys: Iterable[str]) -> Iterator[set[str]]:
    """Yield the keys that no other process holds. None can begin to hold them until the block ends."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as opened:
        free = set()
        for key in keys:
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(opened, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(key))
                free.add(key)
        yield free


def _descriptor(file: Path) -> int:
    # The user may have deleted the store, and the file with it.
    if file in _descriptors and not os.fstat(_descriptors[file]).st_nlink:
        os.close(_descriptors.pop(file))
    if file not in _descriptors:
        file.parent.mkdir(parents=True, exist_ok=True)
        _descriptors[file] = os.open(file, os.O_RDONLY | os.O_CREAT, 0o666)
        if len(_descriptors) > _STORES_HELD:
            os.close(_descriptors.pop(next(iter(_descriptors))))
    return _descriptors[file]


def _byte(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:7])
