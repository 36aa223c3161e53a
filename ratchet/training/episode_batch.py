"""The episodes of one rollout: which are still to be played, which are played again, and which are lost."""

from collections import deque
from collections.abc import Callable, Sequence

from ratchet.common.errors import (
    InvalidOutcomeError,
    OutageError,
    RatchetError,
    warn_of_fault,
)
from ratchet.common.stopwatch import spending
from ratchet.envs.base import Environment
from ratchet.episodes import Episode, Turn
from ratchet.training.live_episode import HangLimit, LiveEpisode, Play, PromptedPolicy

ATTEMPTS = 2
MAX_LOST_SHARE = 0.25


class EpisodeBatch:
    """Hands out the episodes of some plays, and takes them back. One that broke down is handed out again."""

    def __init__(
        self,
        agent: PromptedPolicy,
        env: Environment,
        plays: Sequence[Play],
        on_episode: Callable[[], None],
        note: Callable[[str], None],
    ) -> None:
        self.agent, self.env, self.size, self._on_episode, self._note = agent, env, len(plays), on_episode, note
        self._hangs = HangLimit(env)
        self._waiting = deque(
            LiveEpisode(agent, env, play, number, attempt=1, hangs=self._hangs) for number, play in enumerate(plays)
        )
        self._episodes: list[Episode | None] = [None] * len(plays)
        self._faults: list[Exception] = []
        self._ended = self._replies = self._out_of_format = 0

    def next_episode(self) -> LiveEpisode | None:
        return self._waiting.popleft() if self._waiting else None

    def count(self, turn: Turn) -> None:
        self._replies += 1
        self._out_of_format += turn.action is None

    def episodes(self) -> list[Episode | None]:
        if lost := self._faults:
            warn_of_fault(
                f"The environment broke down in {len(lost)} of {self.size} episodes, which are left out. "
                f"The last fault was: {lost[-1]}"
            )
        return self._episodes

    def tell_progress(self) -> None:
        unreadable = f", {self._out_of_format / self._replies:.0%} out of format" if self._out_of_format else ""
        self._note(f"played {self._ended}/{self.size} episodes, {self._replies:,} replies{unreadable}")

    def record(self, ended: LiveEpisode) -> None:
        with spending("environment"):
            self._episodes[ended.number] = ended.conclude()
        if ended.fault and ended.attempt < ATTEMPTS:
            again = LiveEpisode(ended.agent, ended.env, ended.play, ended.number, ended.attempt + 1, self._hangs)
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
        self._ended += 1
        self._on_episode()
