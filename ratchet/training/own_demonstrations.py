"""Reads a user's demonstrations, in Ratchet's own form or as published conversations, and says what became of each."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Advice, Environment, Session, Task
from ratchet.envs.chat.published import FORMS, PublishedConversation, is_conversation
from ratchet.envs.messages import Said
from ratchet.prompts.replies import ReplyFormat
from ratchet.storage.files import first_problem
from ratchet.storage.tables import read_rows
from ratchet.training.demonstrations import Demonstration, in_lanes, replay, replay_all, tried_twice
from ratchet.training.task_matching import TaskMatcher

_OWN_FORM = '{"task": "7", "actions": ["read note", "open green"]}'
_ACTION_LINE = re.compile(r"(?s)(?:\s*(?:Thought|Think):)?(.*?)(?:^|\s)Action:\s*(\S[^\n]*)")
_HELD_OUT, _NO_TASK, _LOSES = "of a held-out task", "of no task that could be found", "not winning on replay"
_NO_ACTIONS, _SECOND = "without an action that could be read", "of a task that has one already"
_Outcome = Demonstration | tuple[str, str]
"""A conversation as a demonstration that wins, or else the kind of reason why it is none, and a detail."""


@dataclass
class OwnDemonstrations:
    kept: list[Demonstration]
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """For each conversation that is not used, the kind of reason, and its place with any detail."""

    def report(self) -> Iterator[str]:
        if self.left_out:
            yield f"{len(self.kept):,} of {len(self.kept) + len(self.left_out):,} conversations are used."
        first = dict(reversed(self.left_out))
        for reason, count in Counter(reason for reason, _ in self.left_out).most_common():
            yield f"Left out as {reason}: {count:,}. The first is {first[reason]}."


@dataclass(frozen=True)
class _Found:
    place: str
    conversation: PublishedConversation
    tasks: Sequence[Task] | None
    """The training tasks that its id names, or None if that is a held-out one."""


def read_own(env: Environment, path: Path, advance: Callable[[], None] = lambda: None) -> OwnDemonstrations:
    """Only conversations are replayed and sifted here. In Ratchet's own form, every line is meant to be trained on."""
    own, found, matcher = [], [], TaskMatcher(env)
    for place, row in read_rows(path):
        try:
            if is_conversation(row):
                conversation = PublishedConversation.of(row)
                found.append(_Found(place, conversation, matcher.by_id(row, _asked(env, conversation))))
            else:
                own.append(Demonstration.model_validate(row))
        except ValidationError as error:
            problem = first_problem(error, Demonstration.model_fields)
            forms = "" if "actions" in row else f" A demonstration looks like {_OWN_FORM}, or {FORMS}."
            raise RatchetError(f"{path}, {place}: {problem}.{forms}") from error
        except ValueError as error:
            raise RatchetError(f"{path}, {place}: {error}.") from error
    if env.overrides("other_spellings"):
        own = list(in_lanes(env, lambda one: _respelled_own(env, matcher, one), own, advance))
    result, covered = OwnDemonstrations(own), {one.task for one in own}
    for one, outcome in zip(found, _outcomes(env, matcher, found, advance), strict=True):
        if isinstance(outcome, Demonstration) and outcome.task not in covered:
            covered.add(outcome.task)
            result.kept.append(outcome)
        else:
            reason, detail = (_SECOND, "") if isinstance(outcome, Demonstration) else outcome
            result.left_out.append((reason, one.place + detail))
    if found and not result.kept:
        raise RatchetError("\n  ".join([f"None of the conversations in {path} can be used.", *[*result.report()][1:]]))
    return result


def load_own(env: Environment, path: Path) -> OwnDemonstrations:
    """Read and replay them. One of Ratchet's own form that fails is an error, as it is in a run's data checks."""
    own = read_own(env, path)
    replays = zip(own.kept, replay_all(env, own.kept), strict=True)
    if problems := [f"task {one.task!r}: {played.problem}" for one, played in replays if played.problem]:
        heading = f"{len(problems)} of the demonstrations in {path} cannot be used:"
        raise RatchetError("\n  ".join([heading, *problems[:5]]))
    if not own.kept:
        raise RatchetError(f"{path} holds no demonstrations.")
    return own


def _outcomes(
    env: Environment, matcher: TaskMatcher, found: Sequence[_Found], advance: Callable[[], None]
) -> list[_Outcome]:
    """A conversation that its id does not place is looked for by its goal, since ids differ between publishers."""
    outcomes = list(in_lanes(env, partial(_sifted, env), found, advance))
    again = {
        number: replace(one, tasks=tasks and [task for task in tasks if task not in one.tasks])
        for number, (one, outcome) in enumerate(zip(found, outcomes, strict=True))
        if one.tasks is not None and not isinstance(outcome, Demonstration)
        for tasks in [matcher.by_goal(_asked(env, one.conversation))]
    }
    for number, outcome in zip(again, in_lanes(env, partial(_sifted, env), again.values(), lambda: None), strict=True):
        if isinstance(outcome, Demonstration) or not found[number].tasks:
            outcomes[number] = outcome
    return outcomes


def _steps(env: Environment, conversation: PublishedConversation) -> dict[int, Advice]:
    """Read the action of each reply that has one, by its place. A reply such as "OK" to the instructions has none."""
    said = {place: Said.of_message(conversation.messages[place]) for place in conversation.taught}
    if env.is_chat:
        return {place: Advice(one.action, "") for place, one in said.items()}
    if env.takes_whole_reply:
        return {place: Advice(one.content, one.reasoning) for place, one in said.items() if one.content}
    marked = {place: step for place, one in said.items() if (step := _marked_step(env, one))}
    return marked or {place: Advice(one.content, one.reasoning) for place, one in said.items() if one.content}


def _marked_step(env: Environment, said: Said) -> Advice | None:
    if action := ReplyFormat("reasoned", env.action_tags).read(said.content):
        return Advice(action, said.reasoning)
    line = _ACTION_LINE.match(said.content)
    return line and Advice(line[2].strip(), line[1].strip() or said.reasoning)


def _asked(env: Environment, conversation: PublishedConversation) -> str:
    """Return the text that states the task. Instructions before it may hold an example of another task."""
    texts = {place: one["content"] for place, one in enumerate(conversation.messages) if one["role"] == "user"}
    first_action = min(_steps(env, conversation), default=0)
    return "\n".join(
        texts.values() if env.is_chat else [text for place, text in texts.items() if place < first_action][-1:]
    )


def _sifted(env: Environment, found: _Found) -> _Outcome:
    if not found.tasks:
        return _HELD_OUT if found.tasks is None else _NO_TASK, ""
    steps, details = list(_steps(env, found.conversation).values()), []
    for task in found.tasks:
        if not (taken := _as_taken(env, task, steps)):
            return _NO_ACTIONS, ""
        actions = tuple(step.action for step in taken)
        reasons = tuple(step.reason or f"Next I will {step.action}." for step in taken)
        one = Demonstration(
            task=task.id, actions=actions, reasons=reasons if any(step.reason for step in taken) else ()
        )
        if not (problem := tried_twice(partial(replay, env, task, one)).problem):
            return one
        details.append(f", as task {task.id!r}: {problem}")
    return _LOSES, details[0]


def _respelled_own(env: Environment, matcher: TaskMatcher, own: Demonstration) -> Demonstration:
    task = matcher.training.get(own.task)
    steps = _as_taken(env, task, own.steps()) if task else own.steps()
    return own.model_copy(update={"actions": tuple(step.action for step in steps)})


def _as_taken(env: Environment, task: Task, steps: Sequence[Advice]) -> list[Advice]:
    """Leave out the replies that the task's own prompt holds as examples, and spell each action as it is offered."""

    def played() -> list[Advice]:
        with env.start(task) as session:
            if not env.is_chat:
                return [Advice(_take(env, session, step.action), step.reason) for step in steps]
            given = [
                Said.of_message(one).action for one in session.observation.view.messages if one["role"] == "assistant"
            ]
            return list(steps[len(given) :] if [step.action for step in steps[: len(given)]] == given else steps)

    needs_play = len(steps) > 1 if env.is_chat else env.overrides("other_spellings")
    return tried_twice(played) if needs_play else list(steps)


def _take(env: Environment, session: Session, action: str) -> str:
    if not session.observation.done:
        offered = session.observation.actions
        action = next((one for one in chain([action], env.other_spellings(action)) if one in offered), action)
        session.step(action)
    return action
