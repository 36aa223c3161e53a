"""The data that rollouts produce: a reply, a turn, an episode, and the group of episodes that share a task."""

from dataclasses import dataclass, field
from typing import Literal

from ratchet.envs.base import Observation, Task
from ratchet.prompts.codec import Tokens


@dataclass(frozen=True, slots=True)
class Reply:
    tokens: Tokens
    log_probs: tuple[float, ...]
    """Each token's log-probability when it was sampled, after temperature and mask. An expert's are all zero."""
    masks: tuple[Tokens, ...] | None = None
    """In `choice` mode, the tokens that were allowed at each position of the reply."""
    context_tokens: int = 0
    """Number of tokens at the start of an expert's reply that the model reads, and is not trained to write."""

    def decided(self) -> list[int]:
        """Return the positions that can carry a loss. A token that the mask forced has nothing to teach."""
        places = range(self.context_tokens, len(self.tokens))
        return [place for place in places if self.masks is None or len(self.masks[place]) > 1]


@dataclass(frozen=True, slots=True)
class Turn:
    observation: str
    prompt: Tokens
    reply: Reply
    action: str | None
    """The action that was read from the reply, or None if the reply was out of format."""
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
    """The observation before each turn, followed by the final observation."""
    seed: int | None = None
    """The seed with which the policy played the episode. It is None for one that an expert played."""


@dataclass
class Group:
    task: Task
    episodes: list[Episode]
    advantages: list[list[float]] = field(default_factory=list)
    """The advantage of each turn, indexed by episode and then by turn."""
