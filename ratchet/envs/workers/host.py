"""Serves an environment inside a worker. Calls and answers are bytes, so their transport needs to know no more."""

import pickle
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Protocol

from ratchet.common.errors import EnvironmentFaultError, RatchetError, as_fault, portable
from ratchet.envs.base import Advice, Environment, Expert, History, Observation, Session, Task
from ratchet.envs.loaded_files import Loaded, loaded_by
from ratchet.envs.supervised import open_supervised

_KEPT_EXPERTS = 1024


class Host:
    """Answers a worker's requests. It can be pickled until its first answer, which opens the environment."""

    def __init__(self, open_environment: Callable[[], Environment]) -> None:
        # The function is pickled on its own, since it may name a user's module that only this sys.path finds.
        self._opener, self._path = pickle.dumps(open_environment), list(sys.path)

    @cached_property
    def _served(self) -> "Served":
        sys.path += [folder for folder in self._path if folder not in sys.path]
        return Served(open_supervised(pickle.loads(self._opener), timed=False))

    def answer(self, request: bytes) -> bytes:
        """Carry out one request. The environment's errors are part of the answer, and are never raised."""
        try:
            with as_fault():
                served = self._served
                method, arguments = pickle.loads(request)
                return _pickled(method(served, *arguments))
        except (RatchetError, EnvironmentFaultError) as error:
            return pickle.dumps(portable(error))


def _pickled(result: object) -> bytes:
    try:
        return pickle.dumps(result)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise RatchetError(f"With `workers`, an observation and its view must be picklable: {error}.") from error


class EnvWorker(Protocol):
    """A process that holds a `Host`, wherever it runs."""

    @property
    def alive(self) -> bool:
        """Return False once the worker is closed or known to be dead. It is asked before every call, so be quick."""

    def call(self, request: bytes, seconds: float) -> bytes:
        """Return the host's answer. Raise EnvironmentFaultError if the process dies or exceeds `seconds`."""

    def close(self) -> None:
        """Kill the process. This may come twice, and from another thread during a call."""


class Served:
    """What a worker can be asked. Its caller numbers the sessions and the experts."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._sessions: dict[int, Session] = {}
        self._expert = lru_cache(_KEPT_EXPERTS)(lambda number, task: env.expert(task))

    def ready(self) -> None:
        """Do nothing. The caller learns from the answer that the environment is open."""

    def start(self, number: int, task: Task) -> tuple[str, Observation]:
        session = self._sessions[number] = self._env.start(task)
        return session.goal, session.observation

    def step(self, number: int, action: str) -> Observation:
        self._sessions[number].step(action)
        return self._sessions[number].observation

    def every_action(self, number: int) -> Sequence[str]:
        return list(self._sessions[number].every_action())

    def end(self, number: int) -> None:
        self._sessions.pop(number).close()

    def has_expert(self, number: int, task: Task) -> bool:
        return self._expert(number, task) is not None

    def advise(self, number: int, task: Task, goal: str, history: History, observation: Observation) -> Advice | None:
        expert: Expert | None = self._expert(number, task)
        return expert.advise(goal, history, observation) if expert else None

    def loaded_files(self, name: str) -> Loaded:
        return loaded_by(name)

    def forget(self) -> None:
        self._env.forget()

    def close(self) -> None:
        self._env.close()
