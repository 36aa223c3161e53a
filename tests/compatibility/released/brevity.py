"""A method of your own: among a step's won episodes, the turns of the shorter ones get more credit."""

from collections.abc import Sequence
from typing import Literal

from ratchet.episodes import Episode
from ratchet.methods.credit.turn_credit import CreditSettings, TurnCredit
from ratchet.training.stage import Kind, Stage, Step


class BrevitySettings(CreditSettings):
    kind: Literal["brevity"] = "brevity"

    def build(self) -> Kind:
        return Brevity(self)


def brevity(won: bool, turns: int, limit: int) -> float:
    return 1 - turns / limit if won else 0.0


class Brevity(TurnCredit):
    def credits(self, stage: Stage, step: Step, episodes: Sequence[Episode]) -> list[float]:
        limit = stage.env.settings.max_turns
        return [brevity(one.success, len(one.turns), limit) for one in episodes for _ in one.turns]
