"""Demonstrations: the actions that win a task, with a reason for each. None is used until it has been replayed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from ratchet.common.errors import EnvironmentFaultError, OutageError, as_fault
from ratchet.common.seeds import generator
from ratchet.envs.base import Advice, Environment, Expert, History, Observation, Task, is_refusal, is_stated_refusal
from ratchet.envs.own_code import is_ratchet_module
from ratchet.envs.time_limit import call_within
from ratchet.storage.files import read_records, up_to
from ratchet.storage.versions import VERSIONS

MAX_LOST_SHARE = 0.02
Item = TypeVar("Item")
Result = TypeVar("Result")


class Demonstration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    version: Annotated[int, up_to(VERSIONS["demonstrations.jsonl"])] = 1
    task: str
    actions: tuple[str, ...] = Field(min_length=1)
    reasons: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _one_reason_each(self) -> Self:
        if self.reasons and len(self.reasons) != len(self.actions):
            raise ValueError(f"{len(self.actions)} actions need as many reasons, not {len(self.reasons)}")
        return self

    def steps(self) -> list[Advice]:
        return list(map(Advice, self.actions, self.reasons or [f"Next I will {action}." for action in self.actions]))


def read_demonstrations(path: Path) -> list[Demonstration]:
    return list(read_records(path, TypeAdapter(Demonstration)))


def record(env: Environment, task: Task, random_actions: int = 0) -> Demonstration | None:
    """Record the expert's episode, or return None if it does not win. `random_actions` go first, to test recovery."""
    expert = env.expert(task)
    if expert is None:
        return None
    history: list[tuple[Observation, str]] = []
    reasons = []
    with env.start(task) as session:
        while not session.observation.done and len(history) < env.settings.max_turns:
            if len(history) < random_actions and (
                choices := env.full_wording.choices(session.goal, session.observation)
            ):
                advice: Advice | None = Advice(generator(task.id, len(history)).choice(list(choices.values())), "")
            else:
                advice = ask(expert, session.goal, history, session.observation, env.settings.expert_seconds)
            if advice is None:
                return None
            history.append((session.observation, advice.action))
            reasons.append(advice.reason)
            session.step(advice.action)
        if not (history and session.observation.success):
            return None
    return Demonstration(task=task.id, actions=tuple(action for _, action in history), reasons=tuple(reasons))


def ask(expert: Expert, goal: str, history: History, observation: Observation, seconds: float) -> Advice | None:
    """Ask an expert for its advice. One that does not answer within `seconds` has had a fault."""
    if is_ratchet_module(type(expert).__module__):
        # Ratchet's own experts cannot hang, and those that stand in front of a user's keep the time themselves.
        return expert.advise(goal, history, observation)
    return call_within(seconds, partial(expert.advise, goal, history, observation))


@dataclass(frozen=True)
class ReplayOutcome:
    reward: float
    """The reward is 1 for a win, and otherwise the episode's score."""
    problem: str | None = None
    """Why the demonstration cannot be used."""


def replay(env: Environment, task: Task, demonstration: Demonstration) -> ReplayOutcome:
    if len(demonstration.actions) > env.settings.max_turns:
        return ReplayOutcome(
            0, f"it has {len(demonstration.actions)} actions, and max_turns is {env.settings.max_turns}"
        )
    suspect = ""
    with env.start(task) as session:
        for number, action in enumerate(demonstration.actions, start=1):
            before = session.observation
            if before.done:
                return ReplayOutcome(before.score, f"the episode is over before action {number}")
            after = session.step(action)
            if not suspect and env.is_chat and is_stated_refusal(after):
                suspect = f": reply {number} met with {after.text[:200]!r}"
            elif not (suspect or env.is_chat) and action not in before.actions and is_refusal(before, after):
                nearest = max(
                    before.actions, key=lambda offered: len({*offered.split()} & {*action.split()}), default=""
                )
                said, offered = env.reportable(action), env.reportable(nearest)
                suspect = f": action {number}, {said!r}, had no effect (the nearest on offer was {offered!r})"
        final = session.observation
        return ReplayOutcome(1) if final.success else ReplayOutcome(final.score, f"it does not win{suspect}")


def collect(env: Environment, advance: Callable[[], None] = lambda: None) -> list[Demonstration]:
    """Record and verify the expert's demonstrations of the training tasks. `advance` is called twice for each task."""
    tasks = env.tasks("train")
    faults: list[EnvironmentFaultError] = []

    def unless_faulty(attempt: Callable[[], Demonstration | None]) -> Demonstration | None:
        try:
            return tried_twice(attempt)
        except EnvironmentFaultError as fault:
            faults.append(fault)
        # The result is kept for good, so an outage must not pass for an expert that knows little.
        if len(faults) > MAX_LOST_SHARE * len(tasks):
            raise OutageError(f"The environment or its expert broke down in {len(faults)} tasks. Last: {faults[-1]}")
        return None

    def verified(task: Task, draft: Demonstration | None) -> Demonstration | None:
        return draft if draft and replay(env, task, draft).problem is None else None

    drafts = list(in_lanes(env, unless_faulty, [partial(record, env, task) for task in tasks], advance))
    env.forget()
    replays = [partial(verified, task, draft) for task, draft in zip(tasks, drafts, strict=True)]
    return list(filter(None, in_lanes(env, unless_faulty, replays, advance)))


def replay_all(
    env: Environment, demonstrations: Sequence[Demonstration], advance: Callable[[], None] = lambda: None
) -> list[ReplayOutcome]:
    """Replay each demonstration. A fault that recurs is raised, since it says nothing about the demonstration."""
    training = {task.id: task for task in env.all_tasks("train")}

    def replayed(one: Demonstration) -> ReplayOutcome:
        if one.task not in training:
            return ReplayOutcome(0, "it is not a training task")
        return tried_twice(partial(replay, env, training[one.task], one))

    return list(in_lanes(env, replayed, demonstrations, advance))


def tried_twice(work: Callable[[], Result]) -> Result:
    with suppress(EnvironmentFaultError), as_fault():
        return work()
    with as_fault():
        return work()


def in_lanes(
    env: Environment, work: Callable[[Item], Result], items: Iterable[Item], advance: Callable[[], None]
) -> Iterator[Result]:
    with ThreadPoolExecutor(env.stepping_threads or 1) as threads:
        for result in threads.map(work, items) if env.lanes else map(work, items):
            advance()
            yield result
