"""An environment whose sessions and experts live in worker processes, as the run's own process sees it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue

from ratchet.common.errors import EnvironmentFaultError
from ratchet.envs.base import Advice, Environment, Expert, History, Observation, Session, Task
from ratchet.envs.loaded_files import Loaded
from ratchet.envs.supervised import open_supervised
from ratchet.envs.workers.host import EnvWorker, Host, Served
from ratchet.envs.workers.process import ProcessWorker
from ratchet.envs.workers.worker_slot import WorkerSlot
from ratchet.envs.wrapper import EnvironmentWrapper

EPISODES_PER_WORKER = 64
"""One worker holds this many episodes at once, unless the environment's `lanes` give another number."""
MAX_SEATS = 1024
"""The most episodes in one worker, whatever the `lanes`."""


def open_with_workers(
    open_environment: Callable[[], Environment], start_worker: Callable[[Host], EnvWorker] = ProcessWorker
) -> Environment:
    """Open an environment, in workers if its settings ask for any. Each worker calls `open_environment` again."""
    env = open_supervised(open_environment)
    return WorkerEnvironment(env, partial(start_worker, Host(open_environment))) if env.settings.workers else env


class WorkerEnvironment(EnvironmentWrapper):
    """Tasks, wordings and rewards come from a copy in this process, which plays no episode."""

    def __init__(self, local: Environment, start_worker: Callable[[], EnvWorker]) -> None:
        super().__init__(local)
        settings, self._numbers = local.settings, count()
        self._slots = [WorkerSlot(start_worker, settings.call_seconds) for _ in range(settings.workers)]
        self._seats: SimpleQueue[WorkerSlot] = SimpleQueue()
        for slot in self._slots * min(local.lanes or EPISODES_PER_WORKER, MAX_SEATS):
            self._seats.put(slot)
        self.lanes = self._seats.qsize()
        self.steps_at_once = local.steps_at_once and local.steps_at_once * settings.workers

    def start(self, task: Task) -> Session:
        return _RemoteSession(self._seats, next(self._numbers), task)

    def expert(self, task: Task) -> Expert | None:
        # It takes a seat, since making an expert may need one of the worker's simulators.
        slot, number = self._seats.get(), next(self._numbers)
        try:
            with slot.lock:
                slot.fill()
                exists = slot.call(Served.has_expert, number, task)
        finally:
            self._seats.put(slot)
        return _RemoteExpert(slot, number, task, self.settings.expert_seconds) if exists else None

    def forget(self) -> None:
        super().forget()
        for slot in self._slots:
            with slot.lock, suppress(EnvironmentFaultError):
                slot.call(Served.forget)

    def loaded_files(self, name: str) -> Loaded:
        """What the environment of this name has run or read in its workers."""
        loaded = Loaded(set(), set())
        for slot in self._slots:
            with slot.lock, suppress(EnvironmentFaultError):
                theirs = slot.call(Served.loaded_files, name)
                loaded = Loaded(loaded.used | theirs.used, loaded.written | theirs.written)
        return loaded

    def close(self) -> None:
        for slot in self._slots:
            slot.close()
        super().close()


class _RemoteSession(Session):
    """An episode in a worker. If another episode takes that worker down, it replays its actions in the next one."""

    def __init__(self, seats: SimpleQueue[WorkerSlot], number: int, task: Task) -> None:
        self._seats, self._number, self._task = seats, number, task
        self._actions: list[str] = []
        self._worker: EnvWorker | None = None
        self._slot, self._closed = seats.get(), False
        try:
            with self._slot.lock:
                self.goal, self.observation = self._begin()
        except BaseException:
            self.close()
            raise

    def _begin(self) -> tuple[str, Observation]:
        worker = self._slot.fill()
        goal, observation = self._slot.call(Served.start, self._number, self._task)
        self._worker = worker
        for action in self._actions:
            observation = self._slot.call(Served.step, self._number, action)
        return goal, observation

    def _catch_up(self) -> None:
        if self._slot.fill() is not self._worker and self._begin()[1].text != self.observation.text:
            raise EnvironmentFaultError("Its worker was lost, and the same actions led elsewhere in the next.")

    def step(self, action: str) -> Observation:
        with self._slot.lock:
            self._catch_up()
            observation: Observation = self._slot.call(Served.step, self._number, action)
        self._actions.append(action)
        self.observation = observation
        return observation

    def every_action(self) -> Sequence[str]:
        with self._slot.lock:
            self._catch_up()
            return list(self._slot.call(Served.every_action, self._number))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            with self._slot.lock, suppress(EnvironmentFaultError):
                if self._worker is self._slot.worker:
                    self._slot.call(Served.end, self._number)
        finally:
            self._seats.put(self._slot)


class _RemoteExpert(Expert):
    def __init__(self, slot: WorkerSlot, number: int, task: Task, seconds: float) -> None:
        self._slot, self._number, self._task, self._seconds = slot, number, task, seconds

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        with self._slot.lock:
            self._slot.fill()
            asked = (self._number, self._task, goal, history, observation)
            advice: Advice | None = self._slot.call(Served.advise, *asked, seconds=self._seconds)
        return advice
