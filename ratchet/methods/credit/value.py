"""A baseline for TRIAGE: a head on the policy's hidden state predicts success, and c is V(next) − V(now)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt
from scipy.special import expit

from ratchet.common.stopwatch import spending
from ratchet.episodes import Episode
from ratchet.methods.credit.turn_credit import CreditSettings, TurnCredit
from ratchet.training.samples import Row, continuous_runs
from ratchet.training.stage import Kind, Stage, Step

Array = NDArray[np.float64]


class ValueSettings(CreditSettings):
    kind: Literal["value"] = "value"
    head_steps: PositiveInt = 50
    """Gradient steps that the head takes on each batch, after it has scored it."""

    def build(self) -> Kind:
        return ValueCredit(self)


def value_differences(values: Sequence[float], success: bool) -> list[float]:
    """`values` has V before each turn. After the last, it is the outcome."""
    return [after - before for before, after in pairwise([*values, float(success)])]


def fitted(head: Array, features: Array, wins: Array, steps: int) -> Array:
    """Logistic regression, at the largest rate that cannot overshoot."""
    rate = 4 / np.mean(np.sum(features**2, axis=1))
    for _ in range(steps):
        head = head + rate * features.T @ (wins - expit(features @ head)) / len(wins)
    return head


class ValueCredit(TurnCredit):
    settings: ValueSettings
    _head: Array | None = None

    def credits(self, stage: Stage, step: Step, episodes: Sequence[Episode]) -> list[float]:
        with spending("update"):
            hidden = [state for row in stage.learner.features(_prompt_rows(episodes)) for state in row]
        features = np.column_stack([hidden, np.ones(len(hidden))])
        wins = np.array([float(episode.success) for episode in episodes for _ in episode.turns])
        head = np.zeros(features.shape[1]) if self._head is None else self._head
        values = expit(features @ head)
        step.metrics["credit/value_error"] = float(np.mean((values - wins) ** 2))
        self._head = fitted(head, features, wins, self.settings.head_steps)
        by_episode = np.split(values, np.cumsum([len(episode.turns) for episode in episodes])[:-1])
        pairs = zip(by_episode, episodes, strict=True)
        return [credit for own, episode in pairs for credit in value_differences(own.tolist(), episode.success)]

    def state(self) -> dict[str, Any]:
        return {} if self._head is None else {"head": self._head.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        self._head = np.array(state["head"]) if state else None


def _prompt_rows(episodes: Sequence[Episode]) -> list[Row]:
    """Make rows with one target for each turn, where its prompt ends, so that V knows nothing of the reply."""
    rows = []
    for episode in episodes:
        for run in continuous_runs(episode.turns):
            last, count = episode.turns[run[-1]], len(run)
            ends = tuple(len(episode.turns[number].prompt) for number in run)
            rows.append(Row(last.prompt + last.reply.tokens, 1.0, ends, (None,) * count, (0.0,) * count, tuple(run)))
    return rows
