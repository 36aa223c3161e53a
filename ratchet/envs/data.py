from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ratchet.storage.files import content_digest
from ratchet.storage.store import Store, result_key


@dataclass
class DataFolder:
    """Where an environment's files lie, and where it may keep what it derives from them."""

    path: Path
    origin: str
    """The source of the data, as results report it: `sample`, `official` or `custom`."""
    store: Store

    @cached_property
    def digest(self) -> str:
        return content_digest(self.path)

    def derived(self, name: str, build: Callable[[Path, Path], object], code: Iterable[str]) -> Path:
        """Return a folder that `build(source, folder)` fills once, and that all processes then share."""
        return self.store.get(result_key(name, self.digest, code), lambda folder: build(self.path, folder))
