"""Any Gymnasium or GEM environment whose observations and actions are text. A task is a seed for `reset`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from ratchet.common.errors import EnvironmentFaultError, EnvironmentHangError, RatchetError, as_fault
from ratchet.common.seeds import derive_seed
from ratchet.envs.base import (
    OPENING_SECONDS,
    ROUNDING,
    Environment,
    EnvSettings,
    Observation,
    Session,
    Split,
    Task,
    Wording,
    checked_reward,
    opening_digest,
)
from ratchet.envs.data import DataFolder
from ratchet.envs.global_random import Generators
from ratchet.envs.own_code import source_digest
from ratchet.envs.seed_splits import SEEDS_APART, SeedSplits
from ratchet.envs.time_limit import MAX_HANGS, call_within

_ACTION_KEYS = ("admissible_actions", "admissible_commands", "actions")
_SUCCESS_KEYS = ("is_success", "success", "won")


class GymSettings(EnvSettings):
    train_tasks: PositiveInt | None = Field(default=200, le=SEEDS_APART)
    evaluation_tasks: PositiveInt | None = Field(default=100, le=SEEDS_APART)
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for making the environment."""
    success_reward: PositiveFloat = 1.0
    """Total or last reward with which a terminated episode counts as a success, unless `info` says whether it is."""
    reply: Literal["auto", "action", "whole"] = "auto"
    """Whether `step` gets the `action` alone or the `whole` reply. `auto` gives the whole reply only to GEM's games."""


@dataclass(frozen=True, slots=True)
class _Progress:
    total_reward: float
    repeats_goal: bool = False


class GymSession(Session):
    def __init__(self, make: Callable[[], Any], seed: int, success_reward: float) -> None:
        # The global generators start from the seed too, so that a game which never seeds them still repeats.
        self._generators, self._success_reward = Generators(seed, seed), success_reward
        self._game = self._generators.run(make)
        text, info = self._generators.run(partial(self._game.reset, seed=seed))
        if not isinstance(text, str):
            raise RatchetError(f"The environment's observations are {type(text).__name__}, and Ratchet needs text.")
        text = _with_suffix(text, info)
        self.goal = str(info.get("goal", text))
        self.observation = Observation(text, _actions(info), view=_Progress(0.0, repeats_goal=self.goal == text))
        self.content = derive_seed(str(info["content_id"])) if "content_id" in info else opening_digest(self)

    def step(self, action: str) -> Observation:
        text, reward, terminated, truncated, info = self._generators.run(self._game.step, action)
        reward = checked_reward(float(reward))
        total, done = self.observation.view.total_reward + reward, bool(terminated or truncated)
        said = [bool(info[key]) for key in _SUCCESS_KEYS if key in info]
        success = done and (said[0] if said else bool(terminated) and self._is_won(reward, total, bool(truncated)))
        score = 1.0 if success else min(max(total / self._success_reward, 0.0), 1.0)
        text = _with_suffix(text, info)
        self.observation = Observation(text, _actions(info), score, done, success, _Progress(total))
        return self.observation

    def _is_won(self, last_reward: float, total: float, truncated: bool) -> bool:
        """The last reward can win alone, since a game that charges for each step leaves a winner with a lower total."""
        # GEM's games pay for the winning move. In its Minesweeper, a player with the full total can still hit a mine.
        ends_in_defeat = last_reward < 0 or (last_reward == 0 and (truncated or _is_gem(self._game)))
        return not ends_in_defeat and max(last_reward, total) >= self._success_reward * (1 - ROUNDING)

    def close(self) -> None:
        if hasattr(self._game, "close"):
            self._generators.run(self._game.close)


def _is_gem(game: object) -> bool:
    """GEM is optional, and is not imported for this. If the game is one of its own, it has been imported already."""
    return isinstance(game, getattr(sys.modules.get("gem.core"), "Env", ()))


def _with_suffix(text: str, info: dict[str, Any]) -> str:
    """Append the closing instruction that GEM keeps in `info`, apart from the observation."""
    return "\n".join(filter(None, [text, info.get("suffix")]))


def _actions(info: dict[str, Any]) -> tuple[str, ...]:
    return next((tuple(info[key]) for key in _ACTION_KEYS if key in info), ())


class _GoalOnce(Wording):
    def text(self, observation: Observation) -> str:
        return "Begin." if observation.view.repeats_goal else observation.text


class GymEnvironment(Environment):
    Settings = GymSettings
    settings: GymSettings
    make: ClassVar[Callable[..., Any]]
    full_wording = brief_wording = _GoalOnce()

    def __init__(self, settings: GymSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        self._splits, self._hangs = SeedSplits(self._content_of), 0
        game = call_within(max(settings.call_seconds, OPENING_SECONDS), self._make_first)
        with call_within(settings.call_seconds, partial(GymSession, lambda: game, 0, settings.success_reward)) as trial:
            self.free_actions = not trial.observation.actions
        self._module = type(getattr(game, "unwrapped", game)).__module__
        self.takes_whole_reply = settings.reply == "whole" or (settings.reply == "auto" and _is_gem(game))

    def _make_first(self) -> Any:
        try:
            return Generators(0, 0).run(partial(type(self).make, **self.settings.options))
        except Exception as error:  # Each library has its own errors for an unknown id or option.
            raise RatchetError(f"Cannot make the environment {type(self).__name__}: {error}") from error

    @property
    def is_built_in(self) -> bool:
        return False

    def all_tasks(self, split: Split) -> Sequence[Task]:
        count = self.settings.train_tasks or 200 if split == "train" else self.settings.evaluation_tasks or 100
        return [Task(str(seed), "all") for seed in self._splits.seeds(split, count)]

    def find_task(self, task_id: str) -> Task:
        """Any seed can be played, which saves starting hundreds of games to learn what the splits hold."""
        return Task(task_id, "all") if task_id.isdecimal() else super().find_task(task_id)

    def start(self, task: Task) -> GymSession:
        return GymSession(partial(type(self).make, **self.settings.options), int(task.id), self.settings.success_reward)

    def _content_of(self, seed: int) -> int | None:
        def look() -> int:
            # A new game is made each time, as for an episode, since some change their questions after many resets.
            with self.start(Task(str(seed), "all")) as session:
                return session.content

        for _ in range(2):
            try:
                with as_fault():
                    return call_within(self.settings.call_seconds, look)
            except EnvironmentFaultError as fault:
                self._hangs += isinstance(fault, EnvironmentHangError)
                if self._hangs > MAX_HANGS:
                    raise
        return None

    def code_version(self) -> str:
        return source_digest(self._module)

    def reward(self, final: Observation) -> float:
        return float(final.view.total_reward)


def adapted(name: str, make: Callable[..., Any]) -> type[Environment]:
    return type(name, (GymEnvironment,), {"make": staticmethod(make)})
