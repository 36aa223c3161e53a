"""An engine that batches continuously as vLLM does, but recites its replies and sleeps in place of computing."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from ratchet.episodes import Reply
from ratchet.prompts.codec import Tokens
from ratchet.training.ports import Request

# Estimates for a model of 1.5B weights on an H100. They have not been measured.
PASS_SECONDS = 6e-3
SECONDS_PER_SEQUENCE = 2e-5
SECONDS_PER_PROMPT_TOKEN = 1e-5


class TimeIsUpError(Exception):
    pass


@dataclass
class _Sequence:
    request: Request
    reply: Future[Reply]
    tokens_left: int


class ScriptedEngine:
    """`script` has the reply for each request's seed. With `speedup`, every delay is that many times shorter."""

    def __init__(self, script: Mapping[int, Tokens], width: int, speedup: float, most_seconds: float) -> None:
        self.width, self._script, self._speedup = width, script, speedup
        self.busy_slot_seconds, self.replies = 0.0, 0
        self._deadline = time.perf_counter() + most_seconds
        self._queue: deque[_Sequence] = deque()
        self._cached: dict[int, Tokens] = {}
        self._has_work, self._is_closed = threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, request: Request, temperature: float) -> Future[Reply]:
        if time.perf_counter() > self._deadline:
            raise TimeIsUpError
        self._queue.append(sequence := _Sequence(request, Future(), len(self._script[request.seed])))
        self._has_work.set()
        return sequence.reply

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        replies = [self.submit(request, temperature) for request in requests]
        return [reply.result() for reply in replies]

    def prefill_share(self) -> float:
        return 0.0

    def reset(self) -> None:
        self._cached.clear()

    def close(self) -> None:
        self._is_closed = True
        self._has_work.set()
        self._thread.join()

    def _run(self) -> None:
        running: list[_Sequence] = []
        due = 0.0
        while not self._is_closed:
            self._has_work.clear()
            if not (running or self._queue or self._is_closed):
                self._has_work.wait()
                due = time.perf_counter()
                continue
            admitted = [self._queue.popleft() for _ in range(min(self.width - len(running), len(self._queue)))]
            running += admitted
            reading = SECONDS_PER_PROMPT_TOKEN * sum(self._uncached_tokens(one.request) for one in admitted)
            seconds = (PASS_SECONDS + SECONDS_PER_SEQUENCE * len(running) + reading) / self._speedup
            # A pass that wakes late is made up for, so that a loaded machine does not slow the engine down.
            due = (due or time.perf_counter()) + seconds
            time.sleep(max(due - time.perf_counter(), 0))
            self.busy_slot_seconds += len(running) * seconds
            running = [sequence for sequence in running if self._goes_on(sequence)]

    def _uncached_tokens(self, request: Request) -> int:
        before, self._cached[request.slot] = self._cached.get(request.slot, ()), request.prompt
        return len(request.prompt) - sum(takewhile(bool, map(eq, before, request.prompt)))

    def _goes_on(self, sequence: _Sequence) -> bool:
        sequence.tokens_left -= 1
        if not sequence.tokens_left and sequence.reply.set_running_or_notify_cancel():
            tokens = self._script[sequence.request.seed]
            self.replies += 1
            sequence.reply.set_result(Reply(tokens, (0.0,) * len(tokens)))
        return sequence.tokens_left > 0
