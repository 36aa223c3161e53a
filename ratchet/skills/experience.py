"""Recent training episodes, which are the only episodes that a skill writer may read."""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel, Field

from ratchet.envs.base import Environment
from ratchet.episodes import Episode
from ratchet.prompts.codec import Codec
from ratchet.skills.bank import GENERAL, Skill

EPISODES_PER_TYPE = 64
"""Number of wins, and also of failures, that are kept for each task type."""
_OBSERVATION_CHARACTERS = 1000


class Move(BaseModel):
    observation: str
    action: str | None
    label: str | None = None
    """The action in the pocket model's words."""


class Attempt(BaseModel):
    task: str
    type: str
    goal: str
    moves: list[Move]
    success: bool
    skills: list[str]
    """The ids of the skills that the episode was shown, apart from the general ones."""

    @classmethod
    def of(cls, episode: Episode, env: Environment, shown: Sequence[Skill], brief_codec: Codec | None) -> Self:
        moves = [
            Move(
                observation=env.reportable(turn.observation)[:_OBSERVATION_CHARACTERS],
                action=turn.action and env.reportable(turn.action),
                label=env.reportable(brief_codec.decode(turn.reply.tokens[:-1])) if brief_codec else None,
            )
            for turn in episode.turns
        ]
        return cls(
            task=episode.task.id,
            type=episode.task.type,
            goal=env.reportable(episode.goal),
            moves=moves,
            success=episode.success,
            skills=[skill.id for skill in shown if skill.type != GENERAL],
        )


class Experience(BaseModel):
    """The latest won and failed training episodes of each task type, newest first."""

    wins: dict[str, list[Attempt]] = Field(default_factory=dict)
    failures: dict[str, list[Attempt]] = Field(default_factory=dict)

    def add(self, attempt: Attempt) -> None:
        kept = self.wins if attempt.success else self.failures
        kept[attempt.type] = [attempt, *kept.get(attempt.type, ())][:EPISODES_PER_TYPE]

    def failures_with(self, skill: Skill) -> list[Attempt]:
        return [failure for failures in self.failures.values() for failure in failures if skill.id in failure.skills]

    def unaided_failures(self, task_type: str) -> list[Attempt]:
        return [failure for failure in self.failures.get(task_type, ()) if not failure.skills]

    def still_kept(self, failures: Iterable[Attempt]) -> list[Attempt]:
        kept = {id(one) for of_a_type in self.failures.values() for one in of_a_type}
        return [one for one in failures if id(one) in kept]

    def forget(self, answered: Iterable[Attempt]) -> None:
        gone = set(map(id, answered))
        self.failures = {name: [one for one in kept if id(one) not in gone] for name, kept in self.failures.items()}
