"""Splits one thread's wall time among named activities, so that the parts add up to the whole."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar


class Stopwatch:
    """At any moment, the time runs for exactly one activity: the innermost one that is under way."""

    def __init__(self, activity: str) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.thread = threading.get_ident()
        self._activity, self._since = activity, time.perf_counter()

    def switch_to(self, activity: str) -> str:
        """Give the time since the last switch to the activity that was under way, and return that activity."""
        now, before = time.perf_counter(), self._activity
        self.seconds[before] += now - self._since
        self._activity, self._since = activity, now
        return before


_CURRENT: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


def _running() -> Stopwatch | None:
    # asyncio hands a copy of the context to other threads, whose time would then be counted twice.
    stopwatch = _CURRENT.get()
    return stopwatch if stopwatch and stopwatch.thread == threading.get_ident() else None


@contextmanager
def timed(remainder: str) -> Iterator[Mapping[str, float]]:
    """Time the block. Once it has ended, the mapping has each activity's seconds, and the rest under `remainder`."""
    stopwatch = Stopwatch(remainder)
    token = _CURRENT.set(stopwatch)
    try:
        yield stopwatch.seconds
    finally:
        stopwatch.switch_to(remainder)
        _CURRENT.reset(token)


@contextmanager
def spending(activity: str) -> Iterator[None]:
    """Count the block's time for an activity, less that of activities inside it. It does nothing outside `timed`."""
    if not (stopwatch := _running()):
        yield
        return
    outer = stopwatch.switch_to(activity)
    try:
        yield
    finally:
        stopwatch.switch_to(outer)


def divide(activity: str, shares: Mapping[str, float]) -> None:
    """Hand the seconds that an activity has had so far to other activities, by shares that add up to 1."""
    if stopwatch := _running():
        seconds = stopwatch.seconds.pop(activity, 0.0)
        for part, share in shares.items():
            stopwatch.seconds[part] += share * seconds
