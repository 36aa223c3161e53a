"""Plays many episodes at once: each round samples one turn of those that the schedule has ready."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ratchet.common.errors import (
    EnvironmentFaultError,
    EnvironmentHangError,
    InvalidOutcomeError,
    OutageError,
    RatchetError,
    as_fault,
    warn_of_fault,
)
from ratchet.common.seeds import derive_seed
from ratchet.envs.base import Environment, Observation, Session, Task, checked_observation, checked_reward
from ratchet.envs.time_limit import MAX_HANGS
from ratchet.episodes import Episode, Reply, Turn
from ratchet.prompts.codec import Codec
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.training.ports import Request, Sampler
from ratchet.training.schedules import schedule_for

ATTEMPTS = 2
MAX_LOST_SHARE = 0.25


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


class _HangLimit:
    """Stops a batch whose environment keeps hanging, since reaching MAX_LOST_SHARE could take hours."""

    def __init__(self, env: Environment) -> None:
        self._allowed = MAX_HANGS * (env.lanes or 1)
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


class _LiveEpisode:
    def __init__(
        self, agent: PromptedPolicy, env: Environment, play: Play, number: int, attempt: int, hangs: _HangLimit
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
                elif action := self.turns[-1].action:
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
            self._conversation = Conversation(
                self.agent.codec, self.agent.prompt, self.env, self.session.goal, self.play.skills
            )
        prompt = self._prompt = self._conversation.prompt(self.session.observation)
        seed = derive_seed(self.play.seed, len(self.turns))
        return Request(slot, prompt.tokens, prompt.choices, prompt.max_reply_tokens, seed)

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
        outcome = (final.success, final.score, reward, stop)
        return Episode(self.play.task, self.session.goal, tuple(self.turns), *outcome, (*self._observations, final))

    def close(self) -> None:
        was_over, self.over = self.over, True
        if self.session and not was_over:
            try:
                with as_fault():
                    self.session.close()
            except EnvironmentFaultError as error:
                # The episode is already complete, so a fault in closing it does not discard it.
                self._hangs.note(error)


def roll_out(
    agent: PromptedPolicy,
    env: Environment,
    plays: Sequence[Play],
    temperature: float,
    on_episode: Callable[[], None] = lambda: None,
    note: Callable[[str], None] = lambda doing: None,
) -> list[Episode | None]:
    """Play an episode for each play. An entry is None where the environment broke down on every attempt.

    `note` is told how far the episodes have come, before each round of sampling.
    """
    return _Rollout(agent, env, plays, on_episode, note).run(temperature) if plays else []


class _Rollout:
    def __init__(
        self,
        agent: PromptedPolicy,
        env: Environment,
        plays: Sequence[Play],
        on_episode: Callable[[], None],
        note: Callable[[str], None],
    ) -> None:
        self._sampler, self._on_episode, self._note = agent.sampler, on_episode, note
        self._hangs = _HangLimit(env)
        self._waiting = deque(
            _LiveEpisode(agent, env, play, number, attempt=1, hangs=self._hangs) for number, play in enumerate(plays)
        )
        self._width = min(agent.sampler.width, env.lanes or len(plays), len(plays))
        self._schedule = schedule_for(env, self._width)
        self._live: dict[int, _LiveEpisode] = {}
        self._episodes: list[Episode | None] = [None] * len(plays)
        self._faults: list[Exception] = []
        self._replies = self._out_of_format = 0

    def run(self, temperature: float) -> list[Episode | None]:
        self._sampler.reset()
        try:
            for slot in range(self._width):
                self._refill(slot)
            while self._live:
                self._round(temperature)
        finally:
            # Ctrl-C must not wait for a step that hangs.
            interrupted = isinstance(sys.exception(), KeyboardInterrupt | SystemExit)
            self._schedule.finish({slot: episode.close for slot, episode in self._live.items()}, not interrupted)
            self._sampler.reset()
        if lost := self._faults:
            warn_of_fault(
                f"The environment broke down in {len(lost)} of {len(self._episodes)} episodes, which are left out. "
                f"The last fault was: {lost[-1]}"
            )
        return self._episodes

    def _round(self, temperature: float) -> None:
        speaking = {}
        for slot in self._schedule.arrivals():
            if self._live[slot].over:
                self._record(self._live.pop(slot))
                self._refill(slot)
            else:
                speaking[slot] = self._live[slot]
        if speaking:
            self._note(self._progress())
            replies = self._sampler.sample([episode.request(slot) for slot, episode in speaking.items()], temperature)
            for (slot, episode), reply in zip(speaking.items(), replies, strict=True):
                episode.hear(reply)
                self._replies += 1
                self._out_of_format += episode.turns[-1].action is None
                self._schedule.send(slot, episode.advance)

    def _progress(self) -> str:
        ended = len(self._episodes) - len(self._waiting) - len(self._live)
        unreadable = f", {self._out_of_format / self._replies:.0%} out of format" if self._out_of_format else ""
        return f"played {ended}/{len(self._episodes)} episodes, {self._replies:,} replies{unreadable}"

    def _refill(self, slot: int) -> None:
        if self._waiting:
            episode = self._live[slot] = self._waiting.popleft()
            self._schedule.send(slot, episode.advance)

    def _record(self, ended: _LiveEpisode) -> None:
        self._episodes[ended.number] = ended.conclude()
        if ended.fault and ended.attempt < ATTEMPTS:
            again = _LiveEpisode(ended.agent, ended.env, ended.play, ended.number, ended.attempt + 1, self._hangs)
            self._waiting.append(again)
            return
        if isinstance(ended.fault, InvalidOutcomeError):
            raise RatchetError(
                f"The environment gave an outcome that cannot be used when task {ended.play.task.id!r} was played "
                f"again, and to leave such episodes out would bias the score. {ended.fault}"
            ) from ended.fault
        self._faults += filter(None, [ended.fault])
        if (lost := len(self._faults)) > MAX_LOST_SHARE * len(self._episodes):
            raise OutageError(
                f"The environment broke down in {lost} of {len(self._episodes)} episodes, so the rest would "
                f"mislead. The last fault was: {ended.fault}"
            ) from ended.fault
        self._on_episode()
