"""SFT: imitate the demonstrations of each step's tasks, and play nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from ratchet.envs.base import Task
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.training.imitation import imitation_samples, target_count
from ratchet.training.samples import Row
from ratchet.training.stage import Kind, Stage, Step


class ImitationOnlySettings(KindSettings):
    trains_alone = True

    def method_conflict(self, method: Mapping[str, KindSettings]) -> str | None:
        if method["backbone"].is_empty:
            return None
        return (
            f"{self.kind} trains on no reward, so it needs backbone.kind=none. "
            "For imitation beside a backbone, use joint or sft_then_rl"
        )


class SftSettings(ImitationOnlySettings):
    plays_episodes = False

    kind: Literal["sft"] = "sft"

    def build(self) -> Kind:
        return Sft()

    def needs(self) -> Needs:
        return Needs(demonstrations=True)


def imitate(step: Step, lessons: Iterable[Sequence[Row]], normaliser: int, weight: float = 1.0) -> None:
    """Each lesson is the rows of one episode. An empty one is a task that had no usable demonstration."""
    lessons = list(lessons)
    for rows in lessons:
        step.samples += imitation_samples(rows, normaliser, weight)
    step.metrics["expert_tokens"] = sum(map(target_count, lessons))
    step.metrics["missing_demonstrations"] = sum(not rows for rows in lessons)


def imitate_all(stage: Stage, step: Step, tasks: Sequence[Task], weight: float = 1.0) -> None:
    imitate(step, map(stage.recorded_rows, tasks if weight else ()), len(tasks), weight)


class Sft(Kind):
    def add_samples(self, stage: Stage, step: Step) -> None:
        imitate_all(stage, step, stage.tasks(step))
