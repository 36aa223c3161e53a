"""Defers Ctrl-C and SIGTERM until the current step has ended and can be saved."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# `timeout` and some schedulers send one signal twice: to the process, and then to its group.
_ECHO_SECONDS = 0.5


@contextmanager
def deferring_signals(say: Callable[[str], None]) -> Iterator[Callable[[], bool]]:
    """Hold a signal back until the block ends or a second one comes. Yield a function that says if one is held."""
    waiting: list[tuple[int, float]] = []

    def note(number: int, frame: object) -> None:
        if not waiting:
            waiting.append((number, time.monotonic()))
            # Python refuses a write to a stream from a handler that has interrupted one.
            with suppress(RuntimeError):
                say("Stopping after this step, to save it. A second signal stops at once.")
        elif time.monotonic() - waiting[0][1] > _ECHO_SECONDS:
            give_way()

    def give_way() -> None:
        while usual:
            signal.signal(*usual.popitem())
        if waiting:
            signal.raise_signal(waiting.pop()[0])

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    usual = {number: signal.signal(number, note) for number in heeded}
    try:
        yield lambda: bool(waiting)
    finally:
        give_way()
