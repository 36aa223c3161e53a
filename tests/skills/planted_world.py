"""A scripted policy, and planted skills of known worth."""

import random
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ratchet.envs.base import Environment, EnvSettings, Observation, Session, Split, Task
from ratchet.episodes import Episode
from ratchet.methods.skills.slim import Slim, SlimSettings
from ratchet.skills.audit import AuditRound, PlayEpisodes
from ratchet.skills.bank import Bank, Provenance, RetrievalSettings, Skill
from ratchet.skills.embeddings import Vector
from ratchet.skills.library import Library, StagePosition
from ratchet.training.rollout import Play

ENV, AUDITS, BASE_SUCCESS = "planted", 12, 0.6
PLANTED = {
    "helpful": "one",
    "useless": "two",
    "harmful": "three",
    "redundant-a": "four",
    "redundant-b": "four",
    "rare": "five",
}
"""Each skill's task type."""
EVERY_SKILL = {"estimator": "leave_one_out", "busiest": 6, "overdue": 6}
"""Settings under which each planted skill is measured at every audit."""
TASKS_OF_TYPE = {"one": 32, "two": 32, "three": 32, "four": 32, "five": 3}


def planted_worth(shown: Sequence[str]) -> float:
    gain = 0.1 * ("helpful" in shown) - 0.1 * ("harmful" in shown) + 0.4 * ("rare" in shown)
    return BASE_SUCCESS + gain + 0.2 * ("redundant-a" in shown or "redundant-b" in shown)


class _Unplayed(Session):
    def __init__(self, task: Task) -> None:
        self.goal = task.type

    def step(self, action: str) -> Observation:
        raise AssertionError("a scripted policy takes no actions")


class PlantedWorld(Environment):
    def __init__(self, tasks_of_type: dict[str, int] = TASKS_OF_TYPE) -> None:
        self.settings, self._counts = EnvSettings(), tasks_of_type

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return [Task(f"{split}/{name}/{n}", name) for name, count in self._counts.items() for n in range(count)]

    def start(self, task: Task) -> Session:
        return _Unplayed(task)


@cache
def unrelated_vector(text: str) -> Vector:
    vector = np.random.default_rng(zlib.crc32(text.encode())).normal(size=64).astype(np.float32)
    return np.divide(vector, np.linalg.norm(vector))


def planted_skill(name: str, task_type: str, env: str = ENV) -> Skill:
    wording = dict.fromkeys(("title", "principle", "when_to_apply"), name)
    return Skill.model_validate(wording | {"id": name, "env": env, "type": task_type, "provenance": _PLANTED})


_PLANTED = Provenance(source="planted")


def planted_library(types: dict[str, str] = PLANTED, world: Environment | None = None) -> Library:
    """Every skill of a task's type is retrieved."""
    skills = [planted_skill(name, task_type) for name, task_type in types.items()]
    bank = Bank(retrieval={ENV: RetrievalSettings(top_k=10, min_cosine=-1)}, skills=skills)
    return Library(bank, ENV, {ENV: world or PlantedWorld()}, lambda name: unrelated_vector, brief=True)


def scripted_policy(seed: int, chance: Callable[[Sequence[str]], float] = planted_worth) -> PlayEpisodes:
    """It ignores the episodes' seeds, so the two arms of a pair are independent: the hardest case for an audit."""
    draw = random.Random(seed).random

    def play(env: Environment, plays: Sequence[Play]) -> list[Episode]:
        wins = [draw() < chance(one.skills) for one in plays]
        return [Episode(one.task, "", (), won, won, won, "done") for one, won in zip(plays, wins, strict=True)]

    return play


def retired_after_audits(seed: int, library: Library, **settings: Any) -> set[str]:
    slim, play = Slim(SlimSettings(**EVERY_SKILL | settings), library), scripted_policy(seed)
    for number in range(1, AUDITS + 1):
        slim.audit(AuditRound(play, StagePosition(seed, "stage", 10 * number), len))
    return {skill.id for skill in library.bank.skills if not skill.active}


def retirement_rates(seeds: int, **settings: Any) -> dict[str, float]:
    counts = Counter(dict.fromkeys(("helpful", "useless", "harmful", "rare"), 0))
    for seed in range(seeds):
        retired = retired_after_audits(seed, planted_library(), **settings)
        pair = len(retired & {"redundant-a", "redundant-b"})
        counts.update(name for name in retired if not name.startswith("redundant"))
        counts.update({"one redundant": pair == 1, "both redundant": pair == 2})
    return {name: count / seeds for name, count in counts.items()}
