"""DAPO: GRPO with a higher upper clip, trained only on groups whose rewards differ."""

from typing import Literal

from pydantic import Field, PositiveInt

from ratchet.episodes import Group
from ratchet.methods.backbone.grpo import ClippedSettings, Grpo
from ratchet.methods.kind_settings import Needs
from ratchet.training.stage import Kind, Stage, Step


class DapoSettings(ClippedSettings):
    kind: Literal["dapo"] = "dapo"
    clip_high: float = Field(default=1.28, ge=1)
    rounds: PositiveInt = 10
    """The most times that a step samples new tasks to fill its batch."""
    patience: PositiveInt = 2
    """A step stops sampling after this many rounds in a row in which no group's rewards differed."""

    def build(self) -> Kind:
        return Dapo(self)

    def needs(self) -> Needs:
        return Needs(rival_episodes=True)


def has_contrast(group: Group) -> bool:
    return len({episode.reward for episode in group.episodes}) > 1


def differs_in_format(group: Group) -> bool:
    return len({turn.action is None for episode in group.episodes for turn in episode.turns}) > 1


class Dapo(Grpo):
    settings: DapoSettings

    def gather(self, stage: Stage, step: Step) -> None:
        wanted, barren_rounds = stage.settings.tasks, 0
        for number in range(self.settings.rounds if step.group_size != 0 else 0):
            found = list(filter(has_contrast, stage.rollout(step, stage.tasks(step, number), number)))
            step.kept = [*step.kept, *found][:wanted]
            barren_rounds = 0 if found else barren_rounds + 1
            step.metrics |= {"dapo/rounds": number + 1, "dapo/kept_groups": len(step.kept)}
            if len(step.kept) == wanted or barren_rounds == self.settings.patience:
                break
        if stage.env.settings.invalid_penalty:
            # These take only the places that are left, or one slip in a long episode would let any group through.
            teach_format = [group for group in step.sampled if differs_in_format(group) and not has_contrast(group)]
            step.kept += teach_format[: wanted - len(step.kept)]
