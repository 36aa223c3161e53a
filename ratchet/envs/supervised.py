"""Stands between Ratchet and a user's environment, so that whatever goes wrong in it is named as its fault.

Every call has a time limit and its episode's own global random generators, and scores and rewards are checked.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from ratchet.common.errors import (
    FAULT_KINDS,
    EnvironmentFaultError,
    EnvironmentHangError,
    InvalidOutcomeError,
    as_fault,
    exit_as_fault,
    warn_of_fault,
)
from ratchet.envs.base import (
    OPENING_SECONDS,
    Advice,
    Environment,
    Expert,
    History,
    Observation,
    Session,
    Task,
    Wording,
    checked_observation,
    checked_reward,
)
from ratchet.envs.global_random import Generators, global_state
from ratchet.envs.own_code import is_ratchet_module
from ratchet.envs.time_limit import call_within
from ratchet.envs.wrapper import EnvironmentWrapper

Result = TypeVar("Result")
_MAY_LOAD_DATA = ("all_tasks", "tasks", "find_task", "code_version")


def open_supervised(open_environment: Callable[[], Environment], timed: bool = True) -> Environment:
    """Built-in environments are returned as they are. A worker turns `timed` off, since the run times its calls."""
    earlier = global_state()
    try:
        with exit_as_fault():
            # There is no limit, but the environment has to be made in the thread that will take its later calls.
            env = call_within(math.inf, open_environment)
    except EnvironmentFaultError as fault:
        raise EnvironmentFaultError(f"Fault of the environment as it was opened: {fault}") from fault
    if env.is_built_in:
        return env
    return SupervisedEnvironment(env, _Caller(type(env).__name__, Generators.take_over(earlier), timed))


@contextmanager
def _naming_faults(where: str) -> Iterator[None]:
    try:
        with as_fault():
            yield
    except EnvironmentFaultError as fault:
        kind = next(kind for kind in FAULT_KINDS if isinstance(fault, kind))
        named = kind(f"Fault of the environment {where}: {fault}")
        if kind is EnvironmentHangError:
            # The call may be tried again, and until then the user would see nothing but a run that stands still.
            warn_of_fault(str(named))
        raise named from fault


@dataclass(frozen=True)
class _Caller:
    """Makes the calls of one environment, one episode or one expert."""

    name: str
    generators: Generators
    timed: bool
    task: Task | None = None

    def for_task(self, task: Task) -> Self:
        return replace(self, generators=self.generators.spawn(), task=task)

    def call(self, method: str, seconds: float, function: Callable[..., Result], *arguments: object) -> Result:
        with _naming_faults(f"{self.name}, in `{method}`" + (f" of task {self.task.id!r}" if self.task else "")):
            return call_within(seconds if self.timed else math.inf, partial(self.generators.run, function, *arguments))


class SupervisedEnvironment(EnvironmentWrapper):
    def __init__(self, inner: Environment, caller: _Caller) -> None:
        super().__init__(inner)
        self._caller, self._seconds = caller, inner.settings.call_seconds
        self.full_wording, self.brief_wording = map(self._supervised_wording, (self.full_wording, self.brief_wording))

    def _supervised_wording(self, wording: Wording) -> Wording:
        is_built_in = is_ratchet_module(type(wording).__module__)
        return wording if is_built_in else _SupervisedWording(wording, self._caller, self._seconds)

    def _ask(self, name: str, method: Callable[..., Result], *arguments: object) -> Result:
        seconds = max(self._seconds, OPENING_SECONDS) if name in _MAY_LOAD_DATA else self._seconds
        return self._caller.call(name, seconds, method, *arguments)

    def start(self, task: Task) -> Session:
        return _SupervisedSession(partial(self.inner.start, task), self._caller.for_task(task), self._seconds)

    def expert(self, task: Task) -> Expert | None:
        caller = self._caller.for_task(task)
        expert = caller.call("expert", self._seconds, self.inner.expert, task)
        return None if expert is None else _SupervisedExpert(expert, caller, self.settings.expert_seconds)

    def reward(self, final: Observation) -> float:
        return self._caller.call("reward", self._seconds, lambda: checked_reward(self.inner.reward(final)))


class _SupervisedSession(Session):
    def __init__(self, start: Callable[[], Session], caller: _Caller, seconds: float) -> None:
        self._caller, self._seconds = caller, seconds
        self._inner = caller.call("start", seconds, start)
        try:
            caller.call("start", seconds, self._read_opening)
        except EnvironmentFaultError:
            with self:
                raise

    def _read_opening(self) -> None:
        if not isinstance(goal := getattr(self._inner, "goal", None), str):
            raise InvalidOutcomeError("A new session must have a `goal` string.")
        self.goal, self.observation = goal, checked_observation(getattr(self._inner, "observation", None))

    def step(self, action: str) -> Observation:
        def take() -> tuple[Observation, Observation]:
            return self._inner.step(action), checked_observation(self._inner.observation)

        returned, self.observation = self._caller.call("step", self._seconds, take)
        return returned

    def every_action(self) -> Sequence[str]:
        return self._caller.call("every_action", self._seconds, self._inner.every_action)

    def close(self) -> None:
        self._caller.call("close", self._seconds, lambda: self._inner.close())


@dataclass(frozen=True)
class _SupervisedExpert(Expert):
    inner: Expert
    caller: _Caller
    seconds: float

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        return self.caller.call("advise", self.seconds, self.inner.advise, goal, history, observation)


@dataclass(frozen=True)
class _SupervisedWording(Wording):
    inner: Wording
    caller: _Caller
    seconds: float

    def goal(self, goal: str) -> str:
        return self.caller.call("Wording.goal", self.seconds, self.inner.goal, goal)

    def text(self, observation: Observation) -> str:
        return self.caller.call("Wording.text", self.seconds, self.inner.text, observation)

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        return self.caller.call("Wording.choices", self.seconds, self.inner.choices, goal, observation)

    def menu(self, goal: str, observation: Observation) -> str:
        return self.caller.call("Wording.menu", self.seconds, self.inner.menu, goal, observation)
