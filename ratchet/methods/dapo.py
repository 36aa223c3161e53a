"""DAPO: GRPO with a higher upper clip, trained only on groups whose rewards differ."""

from typing import Literal

from pydantic import Field, PositiveInt

from ratchet.episodes import Group
from ratchet.methods.grpo import ClippedSettings, Grpo
from ratchet.training.stage import Kind, Stage, Step


class DapoSettings(ClippedSettings):
    kind: Literal["dapo"] = "dapo"
    clip_high: float = Field(default=1.28, ge=1)
    rounds: PositiveInt = 10
    """The most times that a step samples new tasks to fill its batch."""

    def build(self) -> Kind:
        return Dapo(self)


def has_contrast(group: Group) -> bool:
    return len({episode.reward for episode in group.episodes}) > 1


class Dapo(Grpo):
    settings: DapoSettings

    def gather(self, stage: Stage, step: Step) -> None:
        wanted = stage.settings.tasks
        for number in range(self.settings.rounds if step.group_size != 0 else 0):
            step.kept += filter(has_contrast, stage.rollout(step, stage.tasks(step, number), number))
            del step.kept[wanted:]
            step.metrics |= {"dapo/rounds": number + 1, "dapo/kept_groups": len(step.kept)}
            if len(step.kept) == wanted:
                break
