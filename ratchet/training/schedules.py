"""Schedules for rollouts, which decide when environments step and which episodes are sampled in one batch."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from ratchet.common.stopwatch import divide, spending
from ratchet.envs.base import Environment
from ratchet.episodes import Reply

Work = Callable[[], None]
EXTRA_WAIT_SHARE = 0.25


class Schedule(Protocol):
    def send(self, slot: int, work: Work) -> None: ...

    def arrivals(self) -> list[int]:
        """Wait until the next slots to be sampled have finished their work, and return them."""

    def finish(self, last_work: dict[int, Work], waiting: bool) -> None:
        """Run each slot's last work after any that is under way. `waiting` says whether to wait for it to end."""


class OneAtATime:
    """Steps episodes one after another, for an environment in pure Python, which threads would only slow down."""

    def __init__(self) -> None:
        self._sent: dict[int, Work] = {}

    def send(self, slot: int, work: Work) -> None:
        self._sent[slot] = work

    def arrivals(self) -> list[int]:
        slots = sorted(self._sent)
        for slot in slots:
            self._sent.pop(slot)()
        return slots

    def finish(self, last_work: dict[int, Work], waiting: bool) -> None:
        for work in last_work.values():
            work()


class _Threaded:
    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads)
        self._sent: dict[int, Future[None]] = {}

    def send(self, slot: int, work: Work) -> None:
        self._sent[slot] = self._threads.submit(work)

    def _collected(self, slots: list[int]) -> list[int]:
        for slot in slots:
            self._sent[slot].result()
            del self._sent[slot]
        return sorted(slots)

    def finish(self, last_work: dict[int, Work], waiting: bool) -> None:
        def after_the_rest(slot: int) -> None:
            wait([self._sent[slot]] if slot in self._sent else [])
            last_work[slot]()

        for work in self._sent.values():
            work.cancel()
        for slot in last_work:
            self._threads.submit(after_the_rest, slot)
        self._threads.shutdown(wait=waiting)


class Cohorts(_Threaded):
    """Fixed groups of slots take turns: one is sampled while the others step. Batches do not depend on timing."""

    def __init__(self, threads: int, width: int, count: int) -> None:
        super().__init__(threads)
        self._width, self._count, self._turn = width, count, -1

    def arrivals(self) -> list[int]:
        self._turn = (self._turn + 1) % self._count
        return self._collected([slot for slot in self._sent if slot * self._count // self._width == self._turn])


class NoBarrier(_Threaded):
    """Whichever episodes are ready are sampled, so a slow step holds up no other episode."""

    _left_at: float | None = None

    def arrivals(self) -> list[int]:
        sampling_seconds = time.monotonic() - self._left_at if self._left_at else 0
        wait(self._sent.values(), return_when=FIRST_COMPLETED)
        # Wait briefly for more slots, or the first to finish would be sampled in a batch of its own.
        wait(self._sent.values(), EXTRA_WAIT_SHARE * sampling_seconds)
        self._left_at = time.monotonic()
        return self._collected([slot for slot, work in self._sent.items() if work.done()])


class Continuous(_Threaded):
    """For an engine that batches continuously: steps and replies are taken one by one, in the order that they end."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads or 1)
        self._is_threaded = threads > 0
        self._asked: dict[int, Future[Reply]] = {}
        self._events: SimpleQueue[tuple[int, Callable[[], Reply | None]]] = SimpleQueue()

    @property
    def requests_under_way(self) -> int:
        return len(self._asked)

    def send(self, slot: int, work: Work) -> None:
        if self._is_threaded:
            super().send(slot, work)
            self._sent[slot].add_done_callback(partial(self._announce, slot))
        else:
            self._events.put((slot, work))

    def expect(self, slot: int, reply: Future[Reply]) -> None:
        self._asked[slot] = reply
        reply.add_done_callback(partial(self._announce, slot))

    def _announce(self, slot: int, ended: Future[None] | Future[Reply]) -> None:
        self._events.put((slot, ended.result))

    def next_event(self) -> tuple[int, Reply | None]:
        """Wait for a slot's reply, or for the end of its work, which comes with no reply."""
        with spending("waiting"):
            slot, outcome = self._events.get()
        # The engine and the environment work at once, so they share the wait by how many episodes each has.
        stepping = len(self._sent) / (len(self._sent) + len(self._asked) or 1)
        divide("waiting", {"environment": stepping, "sampling": 1 - stepping})
        self._sent.pop(slot, None)
        self._asked.pop(slot, None)
        with spending("environment"):
            return slot, outcome()

    def finish(self, last_work: dict[int, Work], waiting: bool) -> None:
        for reply in self._asked.values():
            reply.cancel()
        if self._is_threaded:
            super().finish(last_work, waiting)
        else:
            for work in last_work.values():
                work()


def schedule_of_rounds(env: Environment, width: int) -> Schedule:
    if not (threads := env.stepping_threads):
        return OneAtATime()
    if env.settings.schedule == "no_barrier":
        return NoBarrier(threads)
    return Cohorts(threads, width, 2 if env.settings.schedule == "cohorts" else 1)
