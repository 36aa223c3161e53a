"""Checks that the skills which a task may be shown leave room in its prompt for the episode itself."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment, Observation, Task
from ratchet.prompts.chat import open_conversation
from ratchet.prompts.codec import Codec
from ratchet.prompts.settings import PromptSettings
from ratchet.skills.bank import ANY, GENERAL, RetrievalSettings, Skill
from ratchet.skills.task_types import TaskTypes

KEPT_SHARE = 0.25
"""Skills must leave room for the first observation, up to this share of the tokens after the rules and the task."""
_NAMED = 5


def longest_skill_sets(
    env: Environment,
    tasks: Iterable[Task],
    skills: Sequence[Skill],
    settings: RetrievalSettings,
    length: Callable[[Skill], int],
) -> list[list[Skill]]:
    """For each sort of task, return the skills that would take the most room if retrieval chose them together."""
    longest_first, task_types = sorted(skills, key=length, reverse=True), TaskTypes(env)
    general = [skill for skill in longest_first if skill.type == GENERAL]
    untyped = [skill for skill in longest_first if skill.type == ANY][: settings.top_untyped]
    one_of_each = {(task.type, *env.skill_types(task)): task for task in tasks}
    typed = (task_types.skills_for(task, longest_first) for task in one_of_each.values())
    return [general + sorted([*own, *untyped], key=length, reverse=True)[: settings.top_k] for own in typed]


class PromptRoom:
    """Measures the room for skills in one task's first prompt, which stands for all of the environment's tasks."""

    def __init__(
        self, codec: Codec, settings: PromptSettings, env: Environment, goal: str, observation: Observation
    ) -> None:
        self._codec, self._brief = codec, settings.wording == "brief"
        self._conversation = partial(open_conversation, codec, settings, env, goal)
        plain = self._conversation(())
        first_turn = len(plain.prompt(observation).tokens) - (plain.limit - plain.room)
        self._limit, self._kept = plain.limit, max(min(first_turn, int(plain.room * KEPT_SHARE)), 1)
        self._for_skills = plain.room - self._kept

    def length(self, skill: Skill) -> int:
        return len(self._codec.encode(skill.line(self._brief)))

    def require(self, shown: Sequence[Skill], env: str) -> None:
        if self._conversation([skill.line(self._brief) for skill in shown]).room >= self._kept:
            return
        longest_first = sorted(shown, key=self.length, reverse=True)
        named = ", ".join(f"{skill.id} ({self.length(skill):,} tokens)" for skill in longest_first[:_NAMED])
        more = f" and {len(shown) - _NAMED:,} more" if len(shown) > _NAMED else ""
        raise RatchetError(
            f"The skills that one task of {env} may be shown do not fit in its prompt: {named}{more}. A prompt may "
            f"have {self._limit:,} tokens, of which {self._for_skills:,} are left for skills. Shorten or remove the "
            "longest, or raise prompt.max_prompt_tokens as far as the model's context allows."
        )
