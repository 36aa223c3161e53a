from collections.abc import Iterator
from contextlib import contextmanager


class Activity:
    def advance(self, count: int = 1) -> None: ...

    def update(self, done: int, note: str) -> None: ...

    def note(self, doing: str) -> None:
        """Say what is being done towards the next unit of work."""


class Progress:
    """Told what the pipeline is doing. This one shows nothing."""

    @contextmanager
    def activity(self, title: str, total: int) -> Iterator[Activity]:
        yield Activity()

    def say(self, message: str) -> None: ...
