"""An episode whose observations come from the user's own loop."""

from collections.abc import Callable, Sequence
from itertools import count

from ratchet.common.errors import RatchetError
from ratchet.common.seeds import derive_seed
from ratchet.envs.base import Environment, Observation
from ratchet.prompts.conversation import Conversation
from ratchet.tasks.agents.prompter import step_prompt
from ratchet.training.ports import Request
from ratchet.training.rollout import PromptedPolicy


class OwnEpisode:
    def __init__(
        self,
        player: Callable[[], PromptedPolicy],
        env: Environment,
        goal: str,
        skills: Sequence[str],
        temperature: float,
        seed: int,
    ) -> None:
        """`player` is asked at each turn, since an agent may have unloaded this model for another in between."""
        self._player, self._temperature = player, temperature
        self._seeds = (derive_seed(seed, turn) for turn in count())
        self._conversation = Conversation(player().codec, player().prompt, env, goal, skills)

    def act(self, observation: str | Observation, actions: Sequence[str] = ()) -> str | None:
        """Give the next action, or None if the reply was out of format. `actions` are those that a text admits."""
        if isinstance(actions, str) or not isinstance(observation, str | Observation):
            raise RatchetError("`act` takes an Observation, or else a text and a list of the admissible actions.")
        seen = Observation(observation, tuple(actions)) if isinstance(observation, str) else observation
        prompt = step_prompt(self._conversation, seen)
        request = Request(0, prompt.tokens, prompt.choices, prompt.max_reply_tokens, next(self._seeds))
        [reply] = self._player().sampler.sample([request], self._temperature)
        return self._conversation.hear(reply.tokens)
