"""Queues calls to a server that may be down. A thread makes them in order and retries, so training never waits."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context

from ratchet.common.errors import OutageError

PATIENCE_SECONDS = 90.0
"""How long a run that has nothing else left to do waits for a server that is down."""
RETRY_SECONDS = 3.0


class Outbox:
    """A queue in memory only: a restarted run sends everything in its results again, and so fills any gap."""

    def __init__(self, server: str, say: Callable[[str], None]) -> None:
        self._server, self._say = server, say
        self._waiting: deque[tuple[object, Callable[[], object]]] = deque()
        self._changed = threading.Condition()
        self._failure: Exception | None = None
        self._is_working = False
        self.outage: OutageError | None = None
        """The latest error while the server is down, and None while it answers."""

    def send(self, action: Callable[[], object], subject: object = None) -> None:
        """Queue `action`, to be retried while it raises OutageError. Skip it if one on `subject` has yet to start."""
        with self._changed:
            self._raise_any_failure()
            if subject is None or subject not in [other for other, _ in self._waiting][1:]:
                self._waiting.append((subject, action))
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=copy_context().run, args=(self._work,), daemon=True).start()

    def catch_up(self, seconds: float | None = None) -> bool:
        """Wait until the queue is empty, the server is down or `seconds` have passed. Return whether it is empty."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting or self.outage, seconds)
            self._raise_any_failure()
            return not self._waiting

    def deliver(self) -> None:
        """Wait until the queue is empty. Raise OutageError if the server stays down for PATIENCE_SECONDS."""
        while not self.catch_up():
            self._say(f"Waiting up to {PATIENCE_SECONDS:.0f} seconds for {self._server}.")
            with self._changed:
                if not self._changed.wait_for(lambda: not self.outage, PATIENCE_SECONDS):
                    raise OutageError(
                        f"{self._server} is still away. The results are safe on this disk, and the same command sends "
                        f"what is missing without training again. {self.outage}"
                    )

    def abandon(self) -> None:
        with self._changed:
            self._waiting.clear()

    def _raise_any_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._is_working = False
                    return
                first = self._waiting[0]
            outage = self._attempt(first[1])
            with suppress(OSError):
                if outage and not self.outage:
                    self._say(f"{self._server} is away. The run goes on, and what it misses is sent later. {outage}")
                elif self.outage and not outage:
                    self._say(f"{self._server} is back.")
            with self._changed:
                self.outage = outage
                if not outage and self._waiting and self._waiting[0] is first:
                    self._waiting.popleft()
                self._changed.notify_all()
            if outage:
                time.sleep(RETRY_SECONDS)

    def _attempt(self, action: Callable[[], object]) -> OutageError | None:
        try:
            action()
        except OutageError as error:
            return error
        except Exception as error:
            self._failure = self._failure or error
        return None
