"""Writes out the prompts and the supervised targets of one task, from the token ids that training would use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ratchet.common.errors import RatchetError, as_fault
from ratchet.envs.base import Environment, Task
from ratchet.episodes import Reply
from ratchet.prompts.chat import open_conversation
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Prompt
from ratchet.prompts.settings import PromptSettings
from ratchet.training.demonstrations import Demonstration, record, replay
from ratchet.training.imitation import DemonstratedTurn, demonstrated_turns
from ratchet.training.own_demonstrations import read_own

LOSS_BEGINS, LOSS_ENDS = "⟦", "⟧"
# An expert need not win every task, so this many are tried in the search for an example.
TASKS_TRIED = 10


@dataclass(frozen=True)
class Example:
    task: Task
    demonstration: Demonstration | None
    origin: str
    """A sentence that says where the demonstration comes from, or why there is none."""


def find_example(env: Environment, task_id: str | None) -> Example:
    """Choose the named task, or else a training task that has a demonstration."""
    with as_fault():
        tasks = env.tasks("train") or env.tasks("test") if task_id is None else [env.find_task(task_id)]
    if not tasks:
        raise RatchetError("The environment has no tasks.")
    if path := env.settings.demonstrations:
        own = {one.task: one for one in read_own(env, path).kept}
        task = next((task for task in tasks if task.id in own), tasks[0])
        if task.id not in own:
            return Example(task, None, f"{path} has no demonstration of this task.")
        with as_fault():
            if problem := replay(env, task, own[task.id]).problem:
                raise RatchetError(f"The demonstration of task {task.id!r} in {path} cannot be used: {problem}.")
        return Example(task, own[task.id], f"The demonstration is from {path}.")
    with as_fault():
        for task in tasks[:TASKS_TRIED]:
            if demonstration := record(env, task):
                return Example(task, demonstration, "The demonstration is the expert's.")
        has_expert = env.expert(tasks[0]) is not None
    return Example(tasks[0], None, "The expert does not win this task." if has_expert else "There is no expert.")


def preview(
    codec: Codec,
    settings: PromptSettings,
    env: Environment,
    example: Example,
    skills: Sequence[str] = (),
    max_turns: int | None = None,
) -> Iterator[str]:
    """Yield paragraphs of text. They quote the environment, so the caller must make them safe to print."""
    task, demonstration = example.task, example.demonstration
    turns = demonstrated_turns(codec, settings, env, task, demonstration, skills) if demonstration else []
    if not turns:
        problem = f" It cannot be trained on, since {_why_unusable(settings, env)}" if demonstration else ""
        yield f"{example.origin}{problem} Only the first prompt is shown."
        with as_fault():
            session = env.start(task)
        with session:
            prompt = open_conversation(codec, settings, env, session.goal, skills).prompt(session.observation)
        yield from _prompt_paragraphs(codec, "Turn 1", prompt, ())
        return
    yield f"{example.origin} Text between {LOSS_BEGINS} and {LOSS_ENDS} carries loss."
    yield from _turn_paragraphs(codec, turns, max_turns)


def _why_unusable(settings: PromptSettings, env: Environment) -> str:
    if settings.holds_to_choices(env):
        return "`choice` mode does not offer one of its actions, or it does not win when it is played again."
    return "one of its replies is too long for the model's context, or it does not win when it is played again."


def _turn_paragraphs(codec: Codec, turns: Sequence[DemonstratedTurn], max_turns: int | None) -> Iterator[str]:
    so_far: Tokens = ()
    for number, shown in enumerate(turns[:max_turns], start=1):
        title, reply = f"Turn {number} of {len(turns)}", shown.turn.reply
        yield from _prompt_paragraphs(codec, title, shown.prompt, so_far)
        counts = f"{len(reply.decided())} of {len(reply.tokens)} tokens with loss"
        yield f"=== {title}: target, {counts} ===\n{marked(codec, reply)}"
        so_far = shown.prompt.tokens + reply.tokens


def _prompt_paragraphs(codec: Codec, title: str, prompt: Prompt, so_far: Tokens) -> Iterator[str]:
    """Yield a prompt and its choices. Of a prompt that continues `so_far`, only the new part is shown."""
    is_continued = bool(so_far) and prompt.tokens[: len(so_far)] == so_far
    notes = ", cut to fit" * prompt.truncated + ", continued from the last target" * is_continued
    text = codec.decode(prompt.tokens)[len(codec.decode(so_far)) if is_continued else 0 :]
    yield f"=== {title}: prompt, {len(prompt.tokens):,} tokens{notes} ===\n{text}"
    if prompt.choices:
        choices = ((codec.decode(tokens[:-1]).strip(), action) for tokens, action in prompt.choices.items())
        lines = (label if label == action else f"{label}  ->  {action}" for label, action in choices)
        yield "\n".join([f"=== {title}: choices ===", *lines])


def marked(codec: Codec, reply: Reply) -> str:
    """Decode a reply, with marks around each run of tokens that carries loss."""
    decided, whole, pieces, start = set(reply.decided()), codec.decode(reply.tokens), [], 0
    for has_loss, run in groupby(range(len(reply.tokens)), decided.__contains__):
        # Tokens that are decoded apart can lose a space or half a character, so the whole text is cut instead.
        end = len(codec.decode(reply.tokens[: max(run) + 1]))
        pieces.append(f"{LOSS_BEGINS}{whole[start:end]}{LOSS_ENDS}" if has_loss else whole[start:end])
        start = end
    return "".join(pieces)
