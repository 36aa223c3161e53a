"""A simulator's process that many episodes use in turn."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

STEPS_PER_PROCESS = 8
"""A step waits for the process that has its episode, so several must be under way for each to keep them all busy."""


class Process(Protocol):
    @property
    def alive(self) -> bool: ...

    def close(self) -> None: ...


SomeProcess = TypeVar("SomeProcess", bound=Process)


class SharedProcess(Generic[SomeProcess]):
    """It starts when it is first needed, and again if it has died. One thread holds it at a time."""

    def __init__(self, start: Callable[[], SomeProcess]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._process: SomeProcess | None = None

    @contextmanager
    def held(self) -> Iterator[SomeProcess]:
        with self._lock:
            if not (self._process and self._process.alive):
                self.close()
                self._process = self._start()
            yield self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()
