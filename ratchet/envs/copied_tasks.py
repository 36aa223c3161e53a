"""Finds the tasks of a benchmark whose content is also in an earlier split, under another id."""

import hashlib
from collections.abc import Callable
from functools import partial

from ratchet.envs.alfworld.env import Alfworld
from ratchet.envs.base import SPLITS, Environment, Task
from ratchet.envs.searchqa.env import QuestionEnvironment
from ratchet.envs.searchqa.matching import question_key
from ratchet.envs.webshop.env import Webshop
from ratchet.envs.wrapper import EnvironmentWrapper
from ratchet.storage.files import read_json


def copied_tasks(env: Environment) -> dict[str, str]:
    """Map the id of each copy to the id of the task that it copies. Only imported benchmarks are examined."""
    while isinstance(env, EnvironmentWrapper):
        env = env.inner
    if isinstance(env, QuestionEnvironment):
        questions = env.questions
        return _copies(env, lambda task: question_key(questions[task.id].question))
    if isinstance(env, Alfworld):
        return _copies(env, partial(_game_content, env))
    # Human goals are shuffled by Ratchet, so a user cannot copy one into another split.
    if isinstance(env, Webshop) and env.settings.goals == "synthetic":
        copies = _copies(env, partial(_goal_content, env))
        return {copy: first for copy, first in copies.items() if not _is_repeated_by_its_product(env, copy)}
    return {}


def _copies(env: Environment, content: Callable[[Task], str]) -> dict[str, str]:
    copies: dict[str, str] = {}
    earlier: dict[bytes, str] = {}
    for split in SPLITS:
        # A digest is kept in place of the content, since a shop has millions of goals.
        digests = {task.id: _digest(content(task)) for task in env.all_tasks(split)}
        copies |= {task_id: earlier[digest] for task_id, digest in digests.items() if digest in earlier}
        for task_id, digest in digests.items():
            earlier.setdefault(digest, task_id)
    return copies


def _digest(content: str) -> bytes:
    return hashlib.blake2b(" ".join(content.lower().split()).encode(errors="replace"), digest_size=16).digest()


def _game_content(env: Alfworld, task: Task) -> str:
    """Return a game's room and goal, without the name of the trial with which its problem opens."""
    problem = str(read_json(env.game_file(task)).get("pddl_problem", task.id)).lower()
    return problem.partition("(:domain")[2] or problem


def _goal_content(env: Webshop, task: Task) -> str:
    goal = env.shop.goal("synthetic", int(task.id))
    return f"{goal.asin} {goal.instruction_text}"


def _is_repeated_by_its_product(env: Webshop, task_id: str) -> bool:
    """A few official products list an option's value twice, and the original's own splits then share that goal."""
    goal = env.shop.goal("synthetic", int(task_id))
    offered = env.shop.product(goal.asin).options
    return isinstance(goal.goal_options, dict) and any(
        offered.get(name, []).count(value) > 1 for name, value in goal.goal_options.items()
    )
