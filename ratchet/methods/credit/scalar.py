"""A baseline for TRIAGE: the same judge gives each action a number from −1 to 1, in place of a role."""

from collections.abc import Sequence
from typing import Literal

from ratchet.episodes import Episode
from ratchet.methods.credit.turn_credit import JudgedSettings, TurnCredit
from ratchet.training.stage import Kind, Stage, Step


class ScalarSettings(JudgedSettings):
    asks_for_numbers = True

    kind: Literal["scalar"] = "scalar"

    def build(self) -> Kind:
        return Scalar(self)


class Scalar(TurnCredit):
    settings: ScalarSettings

    def credits(self, stage: Stage, step: Step, episodes: Sequence[Episode]) -> Sequence[float | None]:
        return self.settings.judge.build(stage.cache, stage.say).numbers(stage.env, episodes)
