"""Any Gymnasium or GEM environment whose observations and actions are text. A task is a seed for `reset`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from ratchet.envs.base import SPLITS, Environment, EnvSettings, Observation, Session, Split, Task, Wording
from ratchet.envs.data import DataFolder
from ratchet.envs.own_code import source_digest
from ratchet.errors import RatchetError

_ACTION_KEYS = ("admissible_actions", "admissible_commands", "actions")
_SUCCESS_KEYS = ("is_success", "success", "won")
_SEEDS_APART = 100_000_000


class GymSettings(EnvSettings):
    train_tasks: PositiveInt | None = Field(default=200, le=_SEEDS_APART)
    evaluation_tasks: PositiveInt | None = Field(default=100, le=_SEEDS_APART)
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for making the environment."""
    success_reward: PositiveFloat = 1.0
    """Where `info` does not say, an episode succeeds if it terminates on a reward of at least this."""
    reply: Literal["auto", "action", "whole"] = "auto"
    """Pass on the action alone, or the whole reply. `auto` is the whole reply for GEM, which parses it itself."""


@dataclass(frozen=True, slots=True)
class _Progress:
    total_reward: float
    repeats_goal: bool = False


class GymSession(Session):
    def __init__(self, game: Any, seed: int, success_reward: float) -> None:
        self._game, self._success_reward = game, success_reward
        text, info = game.reset(seed=seed)
        if not isinstance(text, str):
            raise RatchetError(f"The environment's observations are {type(text).__name__}, and Ratchet needs text.")
        text = _with_suffix(text, info)
        self.goal = str(info.get("goal", text))
        self.observation = Observation(text, _actions(info), view=_Progress(0.0, repeats_goal=self.goal == text))

    def step(self, action: str) -> Observation:
        text, reward, terminated, truncated, info = self._game.step(action)
        total, done = self.observation.view.total_reward + float(reward), bool(terminated or truncated)
        said = [bool(info[key]) for key in _SUCCESS_KEYS if key in info]
        success = done and (said[0] if said else bool(terminated and reward >= self._success_reward))
        score = 1.0 if success else min(max(total / self._success_reward, 0.0), 1.0)
        text = _with_suffix(text, info)
        self.observation = Observation(text, _actions(info), score, done, success, _Progress(total))
        return self.observation

    def close(self) -> None:
        if hasattr(self._game, "close"):
            self._game.close()


def _with_suffix(text: str, info: dict[str, Any]) -> str:
    """GEM keeps the closing instruction of each observation apart."""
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
        try:
            game = type(self).make(**settings.options)
        except Exception as error:  # Each library has its own errors for an unknown id or option.
            raise RatchetError(f"Cannot make the environment {type(self).__name__}: {error}") from error
        with closing(GymSession(game, 0, settings.success_reward)) as trial:
            self.free_actions = not trial.observation.actions
        self._module = type(getattr(game, "unwrapped", game)).__module__
        is_gem = any(base.__module__.startswith("gem.") for base in type(game).__mro__)
        self.takes_whole_reply = settings.reply == "whole" or (settings.reply == "auto" and is_gem)

    def all_tasks(self, split: Split) -> Sequence[Task]:
        count = self.settings.train_tasks or 200 if split == "train" else self.settings.evaluation_tasks or 100
        first = SPLITS.index(split) * _SEEDS_APART
        return [Task(str(seed), "all") for seed in range(first, first + count)]

    def start(self, task: Task) -> Session:
        return GymSession(type(self).make(**self.settings.options), int(task.id), self.settings.success_reward)

    def code_version(self) -> str:
        return source_digest(self._module)

    def reward(self, final: Observation) -> float:
        return float(final.view.total_reward)


def adapted(name: str, make: Callable[..., Any]) -> type[Environment]:
    return type(name, (GymEnvironment,), {"make": staticmethod(make)})
