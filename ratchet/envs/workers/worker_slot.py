import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.envs.base import OPENING_SECONDS
from ratchet.envs.workers.host import EnvWorker, Served

CLOSING_SECONDS = 5


class WorkerSlot:
    """The place of one worker, which is filled again when that worker is lost.

    Hold `lock` to use it. Calls go one at a time, so a crash or a hang is known to be that of the call in flight.
    """

    def __init__(self, start: Callable[[], EnvWorker], seconds: float) -> None:
        self.lock = threading.Lock()
        self.worker: EnvWorker | None = None
        self._start, self._seconds, self._closed = start, seconds, False

    def fill(self) -> EnvWorker:
        if self.worker is not None and self.worker.alive:
            return self.worker
        self._end_worker()
        self._refuse_if_closed()
        worker = self.worker = self._start()
        try:
            # A close from another thread would have found no worker to end.
            self._refuse_if_closed()
            self.call(Served.ready, seconds=max(OPENING_SECONDS, self._seconds))
        except BaseException:
            self._end_worker()
            raise
        return worker

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise EnvironmentFaultError("The environment has been closed.")

    def call(self, method: Callable[..., object], *arguments: object, seconds: float | None = None) -> Any:
        """Call a method of `Served` in the present worker, and return or raise what it answers."""
        request, worker = pickle.dumps((method, arguments)), self.worker
        if worker is None:
            raise EnvironmentFaultError("Its worker has been lost.")
        try:
            answer = worker.call(request, seconds or self._seconds)
        except BaseException:
            # An interruption ends the worker too, since its late answer would be taken for the next call's.
            self._end_worker()
            raise
        if isinstance(result := pickle.loads(answer), Exception):
            raise result
        return result

    def _end_worker(self) -> None:
        worker, self.worker = self.worker, None
        if worker is not None:
            worker.close()

    def close(self) -> None:
        """End the worker, with no need to hold `lock`. One that is in a call is killed with its environment open."""
        self._closed = True
        if self.lock.acquire(blocking=False):
            try:
                with suppress(EnvironmentFaultError, RatchetError):
                    self.call(Served.close, seconds=CLOSING_SECONDS)
            finally:
                self.lock.release()
        self._end_worker()
