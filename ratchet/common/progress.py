"""The interface through which long work reports its progress."""

from collections.abc import Iterator
from contextlib import contextmanager


class Activity:
    def advance(self, count: int = 1) -> None: ...

    def update(self, done: int, note: str) -> None: ...

    def note(self, doing: str) -> None:
        """Say what is being done towards the next unit of work."""


class Progress:
    """Receives reports of what the pipeline is doing. This base class shows nothing, and subclasses display them."""

    @contextmanager
    def activity(self, title: str, total: int) -> Iterator[Activity]:
        yield Activity()

    def say(self, message: str) -> None: ...
