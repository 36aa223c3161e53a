"""Iterative SFT: each round plays its tasks with the policy frozen, and then imitates the episodes that won."""

from typing import Any, Literal

from pydantic import PositiveInt, TypeAdapter

from ratchet.methods.supervision.sft import ImitationOnlySettings
from ratchet.training.imitation import imitation_samples, win_rows
from ratchet.training.samples import Row
from ratchet.training.stage import Kind, Stage, Step

_WAITING = TypeAdapter(list[list[list[Row]]])


class IterativeSftSettings(ImitationOnlySettings):
    kind: Literal["iterative_sft"] = "iterative_sft"
    round_steps: PositiveInt = 10
    """Number of steps in a round. All episodes of a round are played by the same weights."""

    def build(self) -> Kind:
        return IterativeSft(self)

    def lasting_steps(self, steps: int) -> int:
        # A last round that was cut short played fewer tasks.
        return steps - steps % self.round_steps


class IterativeSft(Kind):
    def __init__(self, settings: IterativeSftSettings) -> None:
        self.settings = settings
        self._waiting: list[list[list[Row]]] = []
        """For each step that is left of the round, the rows of each of its wins."""

    def gather(self, stage: Stage, step: Step) -> None:
        if self._waiting:
            return
        for number in range(step.number, min(step.number + self.settings.round_steps, stage.settings.steps)):
            groups = stage.rollout(step, stage.tasks(Step(number)), number - step.number)
            wins = [episode for group in groups for episode in group.episodes if episode.success]
            self._waiting.append([win_rows(stage.agent, stage.env, won, stage.skills_for(won.task)) for won in wins])

    def add_samples(self, stage: Stage, step: Step) -> None:
        wins = self._waiting.pop(0)
        step.samples += [sample for rows in wins for sample in imitation_samples(rows, normaliser=len(wins))]
        step.metrics["imitated_successes"] = len(wins)

    def state(self) -> dict[str, Any]:
        return {"waiting": _WAITING.dump_python(self._waiting, mode="json")}

    def restore(self, state: dict[str, Any]) -> None:
        self._waiting = _WAITING.validate_python(state["waiting"])
