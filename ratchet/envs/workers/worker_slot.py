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
        self._dismiss()
        self._refuse_if_closed()
        worker = self.worker = self._start()
        try:
            # A close from another thread would have found no worker to end.
            self._refuse_if_closed()
            self.call(Served.ready, seconds=max(OPENING_SECONDS, self._seconds))
        except BaseException:
            self._dismiss()
            raise
        return worker

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise EnvironmentFaultError("The environment has been closed.")

    def call(self, method: Callable[..., object], *arguments: object, seconds: float | None = None) -> Any:
        """Of a method of `Served`, in the present worker."""
        request, worker = pickle.dumps((method, arguments)), self.worker
        if worker is None:
            raise EnvironmentFaultError("Its worker has been lost.")
        try:
            answer = worker.call(request, seconds or self._seconds)
        except BaseException:
            # After an interruption too, since the late answer would be taken for the next call's.
            self._dismiss()
            raise
        if isinstance(result := pickle.loads(answer), Exception):
            raise result
        return result

    def _dismiss(self) -> None:
        worker, self.worker = self.worker, None
        if worker is not None:
            worker.close()

    def close(self) -> None:
        """Needs no lock. A worker that is in a call is killed without closing its environment."""
        self._closed = True
        if self.lock.acquire(blocking=False):
            try:
                with suppress(EnvironmentFaultError, RatchetError):
                    self.call(Served.close, seconds=CLOSING_SECONDS)
            finally:
                self.lock.release()
        self._dismiss()
