"""Puts a time limit on a call of a user's code that runs in Ratchet's own process.

On the main thread the call stays where it is, since graders often use `signal.alarm`, and a signal interrupts it. Other
threads get no signals, so each hands its calls to a stand-in thread, which it abandons if one of them hangs.
"""

import math
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from queue import SimpleQueue
from typing import TypeVar

from ratchet.common.errors import EnvironmentHangError, warn_of_fault

Result = TypeVar("Result")
MAX_HANGS = 2
"""Each hang holds everything up for the whole time limit, so a piece of work that meets more than this many stops."""
_TICK_SECONDS = 0.1
_MAX_UNHEEDED_SIGNALS = 300
# Environments use SIGALRM and schedulers use SIGUSR1 and SIGUSR2. This one is free, and is ignored by default.
_SIGNAL = signal.SIGURG
_threads = threading.local()


def call_within(seconds: float, function: Callable[[], Result]) -> Result:
    """Raise EnvironmentHangError if the function takes longer. The limit may be infinite."""
    try:
        if threading.current_thread() is not threading.main_thread():
            return _call_in_stand_in(seconds, function)
        return function() if seconds == math.inf else _watchdog(os.getpid()).call(seconds, function)
    except _Overdue as overdue:
        raise EnvironmentHangError(f"It hung, and gave no answer within {seconds:g} s.") from overdue


class _Overdue(BaseException):
    """Interrupts a call that hangs. It is no Exception, so the environment's `except Exception` lets it through."""


@dataclass
class _Call:
    deadline: float
    signals: int = 0


class _Watchdog:
    def __init__(self) -> None:
        self._call = _Call(math.inf)
        signal.signal(_SIGNAL, self._interrupt)
        threading.Thread(target=self._watch, daemon=True).start()

    def call(self, seconds: float, function: Callable[[], Result]) -> Result:
        outer, began = self._call, time.monotonic()
        try:
            call = self._call = _Call(began + seconds)
            result = function()
        finally:
            # A call within a call has its own limit, so its time does not count against the outer one.
            self._call.deadline = math.inf
            outer.deadline += time.monotonic() - began
            self._call = outer
        if call.signals:
            # The code has caught the interruption, and what it gave then is not the outcome of the action.
            raise _Overdue
        return result

    def _interrupt(self, number: int, frame: object) -> None:
        if time.monotonic() > self._call.deadline:
            raise _Overdue

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            if time.monotonic() > (call := self._call).deadline:
                call.signals += 1
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
                if call.signals > _MAX_UNHEEDED_SIGNALS:
                    warn_of_fault(
                        "Fault of the environment: it hangs in code that cannot be interrupted, so Ratchet has to "
                        "stop. With envs.NAME.workers above 0, only a worker process would be replaced."
                    )
                    os._exit(1)


@cache
def _watchdog(process_id: int) -> _Watchdog:
    """A forked process inherits no thread, and so needs a watchdog of its own."""
    return _Watchdog()


class _StandIn:
    """A thread that makes another's calls. It is kept, since objects such as SQLite connections need one thread."""

    def __init__(self) -> None:
        self.work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=_work_through, args=(self.work,), daemon=True).start()
        weakref.finalize(self, self.work.put, None)


def _work_through(queue: SimpleQueue[Callable[[], None] | None]) -> None:
    while work := queue.get():
        work()


def _call_in_stand_in(seconds: float, function: Callable[[], Result]) -> Result:
    answer: Future[Result] = Future()

    def work() -> None:
        try:
            answer.set_result(function())
        except BaseException as error:
            answer.set_exception(error)

    if not hasattr(_threads, "stand_in"):
        _threads.stand_in = _StandIn()
    _threads.stand_in.work.put(partial(copy_context().run, work))
    if not wait([answer], min(seconds, threading.TIMEOUT_MAX)).done:
        del _threads.stand_in
        raise _Overdue
    return answer.result()
