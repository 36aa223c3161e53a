"""Which skills a task is shown: every general one, and the nearest few of its type."""

from collections.abc import Collection, Sequence

from ratchet.envs.base import Environment, Task
from ratchet.errors import EnvironmentFaultError, as_fault
from ratchet.skills.bank import ANY, GENERAL, RetrievalSettings, Skill
from ratchet.skills.embeddings import Embedder, cosine
from ratchet.training.rollout import ATTEMPTS


class Retriever:
    def __init__(self, env: Environment, settings: RetrievalSettings, embed: Embedder) -> None:
        self.env, self.embed, self._settings = env, embed, settings
        self._goals: dict[Task, str] = {}
        self._cosines: dict[tuple[str, str], float] = {}

    def retrieve(self, task: Task, skills: Sequence[Skill], active: Collection[str]) -> list[Skill]:
        settings, types = self._settings, {task.type, *self.env.skill_types(task)} - {GENERAL, ANY}
        general = [skill for skill in skills if skill.type == GENERAL and skill.id in active]
        of_its_type = [skill for skill in skills if skill.type in types and skill.id in active]
        typed = self._nearest(task, of_its_type, settings.min_cosine)
        # Only nearness ties these to a task. A retired one keeps its place, or one for other tasks would move up.
        of_any_type = [skill for skill in skills if skill.type == ANY]
        untyped = self._nearest(task, of_any_type, settings.min_cosine_untyped)[: settings.top_untyped]
        return general + [*typed, *(skill for skill in untyped if skill.id in active)][: settings.top_k]

    def _nearest(self, task: Task, skills: Sequence[Skill], min_cosine: float) -> list[Skill]:
        if not skills or (goal := self._goal(task)) is None:
            return []
        scored = sorted(((self._nearness(goal, skill), skill) for skill in skills), key=lambda pair: -pair[0])
        return [skill for nearness, skill in scored if nearness >= min_cosine]

    def _nearness(self, goal: str, skill: Skill) -> float:
        """Some banks name a skill's tasks where they say when to apply it, and others only in its advice."""
        if (key := (goal, skill.id)) not in self._cosines:
            self._cosines[key] = max(cosine(self.embed, goal, text) for text in (skill.when_to_apply, skill.text))
        return self._cosines[key]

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
