"""Plays many episodes at once, either in rounds or, where the sampler batches continuously, each at its own pace."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from ratchet.common.stopwatch import divide, spending
from ratchet.envs.base import Environment
from ratchet.episodes import Episode, Reply
from ratchet.training.episode_batch import EpisodeBatch
from ratchet.training.live_episode import LiveEpisode, Play, PromptedPolicy
from ratchet.training.ports import Request, Submit
from ratchet.training.schedules import Continuous, Schedule, schedule_of_rounds

__all__ = ["Play", "PromptedPolicy", "roll_out"]

EPISODES_PER_PLACE = 2
"""Live episodes for each place in a continuous batch. The spare ones take the places of those that are stepping, and
the last episodes start early, so that few are left to finish in a batch that is nearly empty."""


def roll_out(
    agent: PromptedPolicy,
    env: Environment,
    plays: Sequence[Play],
    temperature: float,
    on_episode: Callable[[], None] = lambda: None,
    note: Callable[[str], None] = lambda doing: None,
) -> list[Episode | None]:
    """Play an episode for each play. An entry is None where the environment broke down on every attempt.

    `note` is told how far the episodes have come, as they are sampled.
    """
    if not plays:
        return []
    submit = agent.sampler.submit if env.settings.schedule in ("auto", "no_barrier") else None
    batch = EpisodeBatch(agent, env, plays, on_episode, note)
    return (_ContinuousRollout(batch, temperature, submit) if submit else _RolloutInRounds(batch, temperature)).run()


class _Rollout(ABC):
    """Each live episode has a slot, which the next episode takes as soon as it has ended."""

    _schedule: Schedule | Continuous

    def __init__(self, batch: EpisodeBatch, temperature: float, most_slots: int) -> None:
        self._batch, self._sampler, self._temperature = batch, batch.agent.sampler, temperature
        self._slot_count = min(most_slots, batch.env.lanes or batch.size, batch.size)
        self._live: dict[int, LiveEpisode] = {}

    @abstractmethod
    def _go_on(self) -> None:
        """Wait for the next steps or replies, and act on them."""

    def run(self) -> list[Episode | None]:
        self._sampler.reset()
        try:
            for slot in range(self._slot_count):
                self._refill(slot)
            while self._live:
                self._go_on()
            prefill = self._sampler.prefill_share()
            divide("sampling", {"prefill": prefill, "decode": 1 - prefill})
        finally:
            # Ctrl-C must not wait for a step that hangs.
            interrupted = isinstance(sys.exception(), KeyboardInterrupt | SystemExit)
            self._schedule.finish({slot: episode.close for slot, episode in self._live.items()}, not interrupted)
            # A rollout that an outage has cut short has left its sampling time undivided.
            divide("sampling", {"decode": 1})
            self._sampler.reset()
        return self._batch.episodes()

    def _refill(self, slot: int) -> None:
        if episode := self._batch.next_episode():
            self._live[slot] = episode
            self._schedule.send(slot, episode.advance)

    def _has_more_to_say(self, slot: int) -> bool:
        """Tell whether a slot's episode goes on after its step. One that does not is recorded and replaced."""
        if not self._live[slot].over:
            return True
        self._batch.record(self._live.pop(slot))
        self._refill(slot)
        return False

    def _answer(self, slot: int, reply: Reply) -> None:
        episode = self._live[slot]
        episode.hear(reply)
        self._batch.count(episode.turns[-1])
        self._schedule.send(slot, episode.advance)


class _RolloutInRounds(_Rollout):
    _schedule: Schedule

    def __init__(self, batch: EpisodeBatch, temperature: float) -> None:
        super().__init__(batch, temperature, batch.agent.sampler.width)
        self._schedule = schedule_of_rounds(batch.env, self._slot_count)

    def _go_on(self) -> None:
        with spending("environment"):
            arrivals = self._schedule.arrivals()
        if speaking := [slot for slot in arrivals if self._has_more_to_say(slot)]:
            self._batch.tell_progress()
            requests = [self._live[slot].request(slot) for slot in speaking]
            with spending("sampling"):
                replies = self._sampler.sample(requests, self._temperature)
            for slot, reply in zip(speaking, replies, strict=True):
                self._answer(slot, reply)


class _ContinuousRollout(_Rollout):
    _schedule: Continuous

    def __init__(self, batch: EpisodeBatch, temperature: float, submit: Submit) -> None:
        super().__init__(batch, temperature, EPISODES_PER_PLACE * batch.agent.sampler.width)
        self._schedule, self._submit = Continuous(batch.env.stepping_threads), submit
        self._ready: deque[tuple[int, Request]] = deque()
        self._requests = 0

    def _go_on(self) -> None:
        slot, reply = self._schedule.next_event()
        if reply is not None:
            self._answer(slot, reply)
        elif self._has_more_to_say(slot):
            self._ready.append((slot, self._live[slot].request(slot)))
        while self._ready and self._schedule.requests_under_way < self._sampler.width:
            self._ask(*self._ready.popleft())

    def _ask(self, slot: int, request: Request) -> None:
        if self._requests % len(self._live) == 0:
            self._batch.tell_progress()
        self._requests += 1
        with spending("sampling"):
            self._schedule.expect(slot, self._submit(request, self._temperature))
