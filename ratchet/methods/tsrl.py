"""TSRL: where a task's rollouts fail, imitate its demonstration too, with a weight that falls to zero."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from ratchet.demonstrations import Demonstration
from ratchet.episodes import Group
from ratchet.settings import Settings
from ratchet.training.imitation import imitation_samples, target_count
from ratchet.training.stage import Kind, Stage, Step


class TsrlSettings(Settings):
    kind: Literal["tsrl"] = "tsrl"
    delta: float = Field(default=0.0, ge=0, le=1)
    """A group triggers supervision when its success rate is at most this."""
    anneal_steps: PositiveInt = 100
    weight: NonNegativeFloat = 1.0
    """λ at the first step."""

    def build(self) -> Kind:
        return Tsrl(self)


def is_triggered(success_rate: float, delta: float) -> bool:
    return success_rate <= delta


def supervision_weight(step: int, anneal_steps: int, initial: float = 1.0) -> float:
    return initial * max(0.0, 1 - step / anneal_steps)


class Tsrl(Kind):
    def __init__(self, settings: TsrlSettings) -> None:
        self.settings = settings
        self._own_successes: dict[str, Demonstration] = {}

    def add_samples(self, stage: Stage, step: Step) -> None:
        weight = supervision_weight(step.number, self.settings.anneal_steps, self.settings.weight)
        # Every sampled group counts, since a backbone's filter drops exactly those in which all rollouts failed.
        triggered = [group for group in step.sampled if is_triggered(group.success_rate, self.settings.delta)]
        buffer = stage.demonstrations or self._own_successes
        tokens = missing = 0
        for group in triggered if weight else ():
            rows = stage.demonstration_rows(buffer[group.task.id]) if group.task.id in buffer else []
            step.samples += imitation_samples(rows, normaliser=len(step.sampled), coefficient=weight)
            tokens += target_count(rows)
            missing += not rows
        step.metrics |= {
            "trigger_rate": len(triggered) / len(step.sampled),
            "lambda": weight,
            "expert_tokens": tokens,
            "missing_demonstrations": missing,
        }

    def after_step(self, stage: Stage, step: Step) -> None:
        if not stage.demonstrations:
            for group in step.sampled:
                self._remember_shortest_success(group)

    def _remember_shortest_success(self, group: Group) -> None:
        for episode in group.episodes:
            actions = tuple(turn.action for turn in episode.turns if turn.action)
            known = self._own_successes.get(group.task.id)
            if episode.success and actions and (known is None or len(actions) < len(known.actions)):
                self._own_successes[group.task.id] = Demonstration(task=group.task.id, actions=actions)

    def state(self) -> dict[str, Any]:
        return {task: success.model_dump() for task, success in self._own_successes.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._own_successes = {task: Demonstration(**success) for task, success in state.items()}
