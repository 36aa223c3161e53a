"""Where TSRL gets episodes to imitate, beside demonstrations. A lesson is the rows to imitate for one group."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, TypeVar

from ratchet.common.errors import EnvironmentFaultError, as_fault
from ratchet.envs.base import Task
from ratchet.episodes import Episode, Group
from ratchet.llm.client import LlmClient
from ratchet.methods.supervision.teacher import CheckedTeacher, LlmTeacher
from ratchet.prompts.codec import Codec
from ratchet.prompts.replies import reasoning_in
from ratchet.training.demonstrations import Demonstration, record
from ratchet.training.imitation import correction_rows
from ratchet.training.samples import Row
from ratchet.training.stage import Stage

Result = TypeVar("Result")


def counts_as_success(episode: Episode, success_score: float | None) -> bool:
    return episode.success or (success_score is not None and episode.score >= success_score)


class OwnSuccesses:
    """The policy's best earlier episode of the same task: the highest score, and then the shortest."""

    def __init__(self, success_score: float | None) -> None:
        self._success_score = success_score
        self.best: dict[str, tuple[float, Demonstration]] = {}

    def remember(self, group: Group, codec: Codec) -> None:
        for episode in group.episodes:
            turns, known = [turn for turn in episode.turns if turn.action], self.best.get(group.task.id)
            is_better = not known or (episode.score, -len(turns)) > (known[0], -len(known[1].actions))
            if turns and is_better and counts_as_success(episode, self._success_score):
                actions = tuple(str(turn.action) for turn in turns)
                reasons = tuple(reasoning_in(codec.decode(turn.reply.tokens)) for turn in turns)
                own = Demonstration(task=group.task.id, actions=actions, reasons=reasons if any(reasons) else ())
                self.best[group.task.id] = (episode.score, own)

    def lessons(self, stage: Stage, groups: Sequence[Group]) -> list[list[Row]]:
        known = (self.best.get(group.task.id) for group in groups)
        return [stage.demonstration_rows(best[1], self._success_score) if best else [] for best in known]


class OnlineExpert:
    """The environment's solver, or an LLM teacher, asked only when a task triggers.

    A lesson is the expert's own episode if it wins, its actions in the states of a failed rollout, or both.
    """

    def __init__(
        self, teacher: LlmClient | None, label_visited: bool | Literal["only"], success_score: float | None
    ) -> None:
        self._client, self._label_visited, self._success_score = teacher, label_visited, success_score
        self._unanswered = 0

    def lessons(self, stage: Stage, groups: Sequence[Group]) -> list[list[Row]]:
        env, tasks = stage.env, [group.task for group in groups]
        teacher = LlmTeacher(self._client, env, stage.agent.prompt, self._unanswered) if self._client else None
        lessons = [[] for _ in tasks] if self._label_visited == "only" else self._own_episodes(stage, tasks, teacher)
        for rows, group in zip(lessons, groups, strict=True) if self._label_visited else ():
            failed = [one for one in group.episodes if not counts_as_success(one, self._success_score)]
            checked = teacher and CheckedTeacher(teacher, env, group.task)
            if failed and (expert := checked or _unless_faulty(partial(env.expert, group.task))):
                rows += correction_rows(stage.agent, env, failed[0], expert, stage.skills_for(group.task))
        if teacher:
            self._report(stage, teacher)
        return lessons

    def _own_episodes(self, stage: Stage, tasks: Sequence[Task], teacher: LlmTeacher | None) -> list[list[Row]]:
        played = teacher.play(tasks) if teacher else [_unless_faulty(partial(record, stage.env, one)) for one in tasks]
        return [stage.demonstration_rows(one, self._success_score) if one else [] for one in played]

    def _report(self, stage: Stage, teacher: LlmTeacher) -> None:
        self._unanswered = teacher.unanswered
        if teacher.failures:
            stage.say(f"The teacher gave no answer to {len(teacher.failures)} questions: {teacher.failures[-1]}.")


def _unless_faulty(work: Callable[[], Result]) -> Result | None:
    with suppress(EnvironmentFaultError), as_fault():
        return work()
    return None
