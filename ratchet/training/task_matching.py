"""Finds the tasks that a published conversation may be of: by its id, and by the goal that it states."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from ratchet.common.errors import as_fault
from ratchet.envs.base import SPLITS, Environment, Task
from ratchet.envs.chat.task_table import label

MOST_CANDIDATES = 16
"""The most tasks of one goal on which a conversation is replayed."""
_ID_COLUMNS = ("task", "task_id", "id", "item_id", "game_file")
_SIZES_OF_A_KEY = (1, 2, 3)
Words = tuple[str, ...]


def _words(text: str) -> Words:
    return tuple(re.findall(r"\w+|[^\w\s]", text.casefold().rstrip(". ")))


class TaskMatcher:
    def __init__(self, env: Environment) -> None:
        self._env, self._opening = env, cache(self._words_of_opening)
        self.training = {task.id: task for task in env.all_tasks("train")}
        self._known = {task.id: task for split in SPLITS for task in env.all_tasks(split)}
        self._held_out = self._known.keys() - self.training.keys()

    def by_id(self, row: Mapping[str, Any], text: str) -> list[Task] | None:
        """Return None for a conversation that is of a held-out task. `text` is where it states its task."""
        given = {key.strip().lower(): value for key, value in row.items()}
        written = [given[key] for key in _ID_COLUMNS if given.get(key) is not None]
        ids = list(map(label, written))
        names = [name for one in ids for name in _names_in(one)]
        # Two files may both count from 0, and a short answer can win a task that it was not written for.
        if self._env.is_chat and (stated := self._with_goal_in(_words(text))):
            names = [name for name in names if self._known.get(name) in stated]
        if not self._held_out.isdisjoint(names):
            return None
        # AgentGym's `webshop_12` may or may not be our task 12, which a replay shows.
        numbers = [] if self._env.is_chat else [found[1] for one in ids if (found := re.search(r"_(\d+)$", one))]
        return [self.training[name] for name in dict.fromkeys([*names, *numbers]) if name in self.training]

    def by_goal(self, text: str) -> list[Task] | None:
        """The tasks whose start is most like the text come first."""
        tasks = self._with_goal_in(words := _words(text))
        if not (training := [task for task in tasks if task.id in self.training]):
            return None if tasks else []
        if len(training) > 1 and not self._env.is_chat:
            pairs = set(pairwise(words))
            training.sort(key=lambda task: len(pairs ^ self._opening(task)))
        return training[:MOST_CANDIDATES]

    def _with_goal_in(self, words: Words) -> Collection[Task]:
        """Return the tasks of the longest goal that the words hold."""
        goals, lengths = self._index
        starts = ((place, words[place : place + size]) for place in range(len(words)) for size in _SIZES_OF_A_KEY)
        stated = (words[place : place + length] for place, start in starts for length in lengths.get(start, ()))
        return goals.get(max((goal for goal in stated if goal in goals), key=len, default=()), ())

    @cached_property
    def _index(self) -> tuple[dict[Words, dict[Task, None]], dict[Words, set[int]]]:
        """Give each goal's tasks, and the lengths of the goals that begin with each few words."""
        goals, lengths, env = defaultdict[Words, dict[Task, None]](dict), defaultdict(set), self._env
        # A game has to be started to learn its goal, so only the tasks in use are.
        tasks = [task for split in SPLITS for task in env.all_tasks(split)] if env.is_chat else env.tasks("train")
        for task in tasks:
            with as_fault():
                goals[goal := _words(env.goal_of_task(task))][task] = None
            lengths[goal[: _SIZES_OF_A_KEY[-1]]].add(len(goal))
        return goals, lengths

    def _words_of_opening(self, task: Task) -> set[tuple[str, str]]:
        with as_fault(), self._env.start(task) as session:
            words = _words(session.observation.text)
        return set(pairwise(words))


def _names_in(written: str) -> Iterator[str]:
    """Yield an id, and if it is a game's path, each end of the path of its folder."""
    yield written
    if written.endswith(".tw-pddl"):
        parts = PurePosixPath(written).parent.parts
        yield from ("/".join(parts[first:]) for first in range(len(parts)))
