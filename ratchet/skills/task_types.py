"""Which skills are of a task's type."""

from collections.abc import Iterable
from functools import cached_property

from ratchet.envs.base import SPLITS, Environment, Task
from ratchet.skills.bank import ANY, GENERAL, Skill


class TaskTypes:
    def __init__(self, env: Environment) -> None:
        self._env = env

    def skills_for(self, task: Task, skills: Iterable[Skill]) -> list[Skill]:
        """Return the skills of the task's type. `Heat` matches `heat`, unless other tasks have the type `Heat`."""
        names = self._names_of(task)
        folded = {name.casefold() for name in names}
        return [
            skill
            for skill in skills
            if skill.type in names or (skill.type.casefold() in folded and skill.type not in self._all_names)
        ]

    def _names_of(self, task: Task) -> set[str]:
        return {task.type, *self._env.skill_types(task)} - {GENERAL, ANY}

    @cached_property
    def _all_names(self) -> set[str]:
        tasks = (task for split in SPLITS for task in self._env.tasks(split))
        return {GENERAL, ANY, *(name for task in tasks for name in self._names_of(task))}
