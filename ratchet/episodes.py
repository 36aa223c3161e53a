"""The nouns of training: a reply, a turn, an episode, and the group of episodes that share a task."""

from dataclasses import dataclass, field
from typing import Literal

from ratchet.envs.base import Observation, Task
from ratchet.prompts.codec import Tokens


@dataclass(frozen=True, slots=True)
class Reply:
    tokens: Tokens
    log_probs: tuple[float, ...]
    """As sampled, after temperature and mask. An expert's reply has zeros."""
    masks: tuple[Tokens, ...] | None = None
    """In `choice` mode, the tokens that were allowed at each place."""

    def decided(self) -> list[int]:
        """The places where there was a choice. A forced token has probability 1, and nothing to teach."""
        return [place for place in range(len(self.tokens)) if self.masks is None or len(self.masks[place]) > 1]


@dataclass(frozen=True, slots=True)
class Turn:
    observation: str
    prompt: Tokens
    reply: Reply
    action: str | None
    """None where the reply was out of format."""
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class Episode:
    task: Task
    goal: str
    turns: tuple[Turn, ...]
    success: bool
    score: float
    reward: float
    stop: Literal["done", "turn limit"]
    observations: tuple[Observation, ...] = ()
    """The one before each turn, and then the last."""


@dataclass
class Group:
    task: Task
    episodes: list[Episode]
    advantages: list[list[float]] = field(default_factory=list)
    """For each episode, one for each turn."""
