"""Which skills a task is shown: every general one, and the nearest few of its type."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from ratchet.common.errors import EnvironmentFaultError, as_fault
from ratchet.envs.base import Environment, Task
from ratchet.skills.bank import ANY, GENERAL, RetrievalSettings, Skill
from ratchet.skills.embeddings import Embedder, cosine
from ratchet.skills.task_types import TaskTypes
from ratchet.training.episode_batch import ATTEMPTS

MANY_SKILLS = 200
"""With at least this many new skills, embedding takes long enough that its progress is reported."""
SECONDS_BETWEEN_LINES = 10


class Retriever:
    def __init__(
        self, env: Environment, settings: RetrievalSettings, embed: Embedder, say: Callable[[str], None]
    ) -> None:
        self.env, self.embed, self._settings, self._say = env, embed, settings, say
        self._types = TaskTypes(env)
        self._embedded: set[str] = set()
        self._goals: dict[Task, str] = {}
        self._cosines: dict[tuple[str, str], float] = {}

    def retrieve(self, task: Task, skills: Sequence[Skill], active: Collection[str]) -> list[Skill]:
        self._embed_new(skills)
        of_its_type = self._types.skills_for(task, skills)
        return _shown(skills, of_its_type, active, self._settings, partial(self._nearest, task))

    def _embed_new(self, skills: Sequence[Skill]) -> None:
        """Embed a large bank in one go and say how far that has come. A few skills are embedded as they are needed."""
        new = [skill for skill in skills if skill.id not in self._embedded and skill.type != GENERAL]
        if len(new) < MANY_SKILLS:
            return
        self._say(f"Embedding {len(new):,} skills. Those that have been embedded before are only looked up.")
        said_at = time.monotonic()
        for done, skill in enumerate(new, start=1):
            for text in _compared_texts(skill):
                self.embed(text)
            self._embedded.add(skill.id)
            if (now := time.monotonic()) - said_at >= SECONDS_BETWEEN_LINES or done == len(new):
                self._say(f"Embedding skills: {done:,}/{len(new):,}")
                said_at = now

    def _nearest(self, task: Task, skills: Sequence[Skill], min_cosine: float) -> list[Skill]:
        if not skills or (goal := self._goal(task)) is None:
            return []
        return _ranked(partial(self._nearness, goal), skills, min_cosine)

    def _nearness(self, goal: str, skill: Skill) -> float:
        if (key := (goal, skill.id)) not in self._cosines:
            self._cosines[key] = _cosine_to(self.embed, goal, skill)
        return self._cosines[key]

    def _goal(self, task: Task) -> str | None:
        """Return the task's goal, or None if the task fails to start. Its episodes then fail too, and count as lost."""
        for _ in range(0 if task in self._goals else ATTEMPTS):
            try:
                with as_fault():
                    self._goals[task] = self.env.goal_of_task(task)
                break
            except EnvironmentFaultError:
                continue
        return self._goals.get(task)


def retrieve_for_goal(goal: str, skills: Sequence[Skill], settings: RetrievalSettings, embed: Embedder) -> list[Skill]:
    """Retrieve for a task that no environment lists. Its type is not known, so the skills of all types compete."""
    typed = [skill for skill in skills if skill.type not in (GENERAL, ANY)]
    active = {skill.id for skill in skills if skill.active}
    return _shown(skills, typed, active, settings, partial(_ranked, partial(_cosine_to, embed, goal)))


def _shown(
    skills: Sequence[Skill],
    of_its_type: Sequence[Skill],
    active: Collection[str],
    settings: RetrievalSettings,
    nearest: Callable[[Sequence[Skill], float], list[Skill]],
) -> list[Skill]:
    general = [skill for skill in skills if skill.type == GENERAL and skill.id in active]
    typed = nearest([skill for skill in of_its_type if skill.id in active], settings.min_cosine)
    # A retired skill of type `any` keeps its rank, or a skill meant for other tasks would move up into its place.
    of_any_type = [skill for skill in skills if skill.type == ANY]
    untyped = nearest(of_any_type, settings.min_cosine_untyped)[: settings.top_untyped]
    return general + [*typed, *(skill for skill in untyped if skill.id in active)][: settings.top_k]


def _ranked(nearness: Callable[[Skill], float], skills: Sequence[Skill], min_cosine: float) -> list[Skill]:
    scored = sorted(((nearness(skill), skill) for skill in skills), key=lambda pair: -pair[0])
    return [skill for near, skill in scored if near >= min_cosine]


def _cosine_to(embed: Embedder, goal: str, skill: Skill) -> float:
    return max(cosine(embed, goal, text) for text in _compared_texts(skill))


def _compared_texts(skill: Skill) -> tuple[str, str]:
    """Return the two texts that are compared with a goal, since banks differ in where they name a skill's tasks."""
    return skill.when_to_apply, skill.text
