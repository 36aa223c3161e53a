"""Which skills a task is shown: every general one, and the nearest few of its type."""

from collections.abc import Sequence

from ratchet.envs.base import Environment, Task
from ratchet.errors import EnvironmentFaultError, as_fault
from ratchet.skills.bank import ANY, GENERAL, RetrievalSettings, Skill
from ratchet.skills.embeddings import Embedder, cosine
from ratchet.training.rollout import ATTEMPTS


class Retriever:
    def __init__(self, env: Environment, settings: RetrievalSettings, embed: Embedder) -> None:
        self.env, self.embed, self._settings = env, embed, settings
        self._goals: dict[Task, str] = {}

    def retrieve(self, task: Task, skills: Sequence[Skill]) -> list[Skill]:
        types = {ANY, task.type, *self.env.skill_types(task)}
        general = [skill for skill in skills if skill.type == GENERAL]
        specific = [skill for skill in skills if skill.type in types and skill.type != GENERAL]
        if not specific or (goal := self._goal(task)) is None:
            return general
        scored = sorted(((self._nearness(goal, skill), skill) for skill in specific), key=lambda pair: -pair[0])
        return general + [skill for near, skill in scored[: self._settings.top_k] if near >= self._settings.min_cosine]

    def _nearness(self, goal: str, skill: Skill) -> float:
        """Some banks name a skill's tasks where they say when to apply it, and others only in its advice."""
        return max(cosine(self.embed, goal, text) for text in (skill.when_to_apply, skill.text))

    def _goal(self, task: Task) -> str | None:
        """None where the task does not start. Its episodes then meet the same fault, and are counted as lost."""
        for _ in range(0 if task in self._goals else ATTEMPTS):
            try:
                with as_fault(), self.env.start(task) as session:
                    self._goals[task] = session.goal
                break
            except EnvironmentFaultError:
                continue
        return self._goals.get(task)
