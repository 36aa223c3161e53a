"""One episode while it is being played."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ratchet.common.errors import (
    EnvironmentFaultError,
    EnvironmentHangError,
    RatchetError,
    as_fault,
)
from ratchet.common.seeds import derive_seed
from ratchet.envs.base import Environment, Observation, Session, Task, checked_observation, checked_reward
from ratchet.envs.time_limit import MAX_HANGS
from ratchet.episodes import Episode, Reply, Turn
from ratchet.prompts.chat import open_conversation
from ratchet.prompts.codec import Codec
from ratchet.prompts.settings import PromptSettings
from ratchet.training.ports import Request, Sampler
from ratchet.training.samples import Row


@dataclass(frozen=True, slots=True)
class Play:
    """The task, seed and skills of an episode that is yet to be played."""

    task: Task
    seed: int
    skills: tuple[str, ...] = ()


@dataclass(frozen=True)
class PromptedPolicy:
    codec: Codec
    sampler: Sampler
    prompt: PromptSettings
    score: Callable[[Sequence[Row]], list[list[float]]] | None = None
    """Gives the log-probability of each row's targets, where the model is at hand for that."""


class HangLimit:
    """Stops a batch whose environment keeps hanging, since losing enough episodes to stop it could take hours."""

    def __init__(self, env: Environment) -> None:
        self._allowed = MAX_HANGS * (env.stepping_threads or 1)
        self._seen: list[EnvironmentHangError] = []

    def note(self, fault: EnvironmentFaultError) -> None:
        if isinstance(fault, EnvironmentHangError):
            self._seen.append(fault)

    def stop_if_too_many(self) -> None:
        if len(self._seen) > self._allowed:
            raise RatchetError(
                f"The environment hung {len(self._seen)} times in one batch of episodes. {self._seen[-1]} "
                "If it is only slow, raise its `call_seconds`."
            ) from self._seen[-1]


class LiveEpisode:
    def __init__(
        self, agent: PromptedPolicy, env: Environment, play: Play, number: int, attempt: int, hangs: HangLimit
    ) -> None:
        self.agent, self.env, self.play, self.number, self.attempt = agent, env, play, number, attempt
        self._hangs = hangs
        self.turns: list[Turn] = []
        self._observations: list[Observation] = []
        self.session: Session | None = None
        self.fault: Exception | None = None
        self.over = False

    def advance(self) -> None:
        """Start the episode, or carry out the last turn's action. This is the part that may run in a thread."""
        self._hangs.stop_if_too_many()
        try:
            with as_fault():
                if self.session is None:
                    self.session = self.env.start(self.play.task)
                elif action := self._conversation.for_environment:
                    self.session.step(action)
        except EnvironmentFaultError as error:
            self.fault = error
            self._hangs.note(error)
        if self.fault or self._is_at_its_end():
            self.close()

    def _is_at_its_end(self) -> bool:
        return self.session is None or self.session.observation.done or len(self.turns) >= self.env.settings.max_turns

    def request(self, slot: int) -> Request:
        assert self.session
        if not self.turns:
            self._conversation = open_conversation(
                self.agent.codec, self.agent.prompt, self.env, self.session.goal, self.play.skills
            )
        prompt = self._prompt = self._conversation.prompt(self.session.observation)
        seed = derive_seed(self.play.seed, len(self.turns))
        return Request(slot, prompt.tokens, prompt.choices, prompt.max_reply_tokens, seed, prompt.stop_texts)

    def hear(self, reply: Reply) -> None:
        assert self.session
        action = self._conversation.hear(reply.tokens)
        self._observations.append(self.session.observation)
        self.turns.append(
            Turn(self.session.observation.text, self._prompt.tokens, reply, action, self._prompt.truncated)
        )

    def conclude(self) -> Episode | None:
        if self.fault:
            return None
        assert self.session
        self._hangs.stop_if_too_many()
        try:
            with as_fault():
                final = checked_observation(self.session.observation)
                reward = checked_reward(self.env.reward(final))
        except EnvironmentFaultError as error:
            self.fault = error
            self._hangs.note(error)
            return None
        stop: Literal["done", "turn limit"] = "done" if final.done else "turn limit"
        outcome, seen = (final.success, final.score, reward, stop), (*self._observations, final)
        return Episode(self.play.task, self.session.goal, tuple(self.turns), *outcome, seen, self.play.seed)

    def close(self) -> None:
        was_over, self.over = self.over, True
        if self.session and not was_over:
            try:
                with as_fault():
                    self.session.close()
            except EnvironmentFaultError as error:
                # The episode is already complete, so a fault in closing it does not discard it.
                self._hangs.note(error)
