"""The base of environments that stand in front of another one."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ratchet.envs.base import Environment, Task

Result = TypeVar("Result")


def _passed_on(name: str) -> Any:
    def method(self: "EnvironmentWrapper", *arguments: object, **named: object) -> object:
        return self._ask(name, partial(getattr(self.inner, name), **named), *arguments)

    return method


class EnvironmentWrapper(Environment):
    """It passes every call on through `_ask`, which a subclass may override to do something around all of them."""

    def __init__(self, inner: Environment) -> None:
        super().__init__(inner.settings, inner.data)
        self.inner = inner
        self.rules, self.full_wording, self.brief_wording = inner.rules, inner.full_wording, inner.brief_wording
        self.free_actions, self.takes_whole_reply = inner.free_actions, inner.takes_whole_reply
        self.action_tags, self.lanes, self.steps_at_once = inner.action_tags, inner.lanes, inner.steps_at_once
        self.is_chat, self.is_measured_by_loss = inner.is_chat, inner.is_measured_by_loss

    def _ask(self, name: str, method: Callable[..., Result], *arguments: object) -> Result:
        return method(*arguments)

    @property
    def is_built_in(self) -> bool:
        return self.inner.is_built_in

    def overrides(self, method: str) -> bool:
        return self.inner.overrides(method)

    def goal_of_task(self, task: Task) -> str:
        """A goal that only an episode can tell comes from this environment's own `start`."""
        if self.inner.overrides("goal_of_task"):
            return self._ask("goal_of_task", self.inner.goal_of_task, task)
        return super().goal_of_task(task)

    start = _passed_on("start")
    other_spellings = _passed_on("other_spellings")
    data_notes = _passed_on("data_notes")
    expert = _passed_on("expert")
    check_reachable = _passed_on("check_reachable")
    all_tasks = _passed_on("all_tasks")
    tasks = _passed_on("tasks")
    find_task = _passed_on("find_task")
    hints = _passed_on("hints")
    skill_types = _passed_on("skill_types")
    progress = _passed_on("progress")
    reward = _passed_on("reward")
    subset = _passed_on("subset")
    reportable = _passed_on("reportable")
    code_version = _passed_on("code_version")
    forget = _passed_on("forget")
    close = _passed_on("close")
