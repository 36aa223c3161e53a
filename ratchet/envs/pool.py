import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar


class Poolable(Protocol):
    @property
    def alive(self) -> bool: ...

    def close(self) -> None: ...


SomeWorker = TypeVar("SomeWorker", bound=Poolable)


class Pool(Generic[SomeWorker]):
    """Starts worker processes as they are needed, up to a limit, and replaces any that has died."""

    def __init__(self, size: int, start: Callable[[], SomeWorker]) -> None:
        self._start = start
        self._vacancies = threading.Semaphore(size)
        self._idle: list[SomeWorker] = []
        self._started: list[SomeWorker] = []

    def acquire(self) -> SomeWorker:
        self._vacancies.acquire()
        try:
            with suppress(IndexError):
                while not (worker := self._idle.pop()).alive:
                    worker.close()
                return worker
            self._started.append(worker := self._start())
        except BaseException:
            self._vacancies.release()
            raise
        return worker

    def release(self, worker: SomeWorker) -> None:
        self._idle.append(worker)
        self._vacancies.release()

    def close(self) -> None:
        while self._started:
            self._started.pop().close()
