"""DAPO: GRPO with a higher upper clip, trained only on groups whose rewards differ."""

import math
from typing import Any, Literal

from pydantic import Field, PositiveInt

from ratchet.episodes import Group
from ratchet.methods.backbone.grpo import ClippedSettings, Grpo
from ratchet.methods.kind_settings import Needs
from ratchet.training.stage import Kind, Stage, Step

SPARE_DEVIATIONS = 0.5
"""A draw aims this many standard deviations above what is lacking, which spares many steps a further round."""
STEP_DISCOUNT = 0.5
"""In the estimate of how many groups have contrast, each earlier step counts this much as the one after it."""
NEGLIGIBLE_COUNT = 0.1
"""Fewer recent groups with contrast than this give no estimate, and a step then draws one batch at a time."""


class DapoSettings(ClippedSettings):
    kind: Literal["dapo"] = "dapo"
    clip_high: float = Field(default=1.28, ge=1)
    rounds: PositiveInt = 10
    """The most tasks that a step draws to fill its batch, as a multiple of `train.tasks`."""
    patience: PositiveInt = 2
    """A step stops drawing after this many batches of tasks in a row in which no group's rewards differed."""

    def build(self) -> Kind:
        return Dapo(self)

    def needs(self) -> Needs:
        return Needs(rival_episodes=True)


def has_contrast(group: Group) -> bool:
    return len({episode.reward for episode in group.episodes}) > 1


def differs_in_format(group: Group) -> bool:
    return len({turn.action is None for episode in group.episodes for turn in episode.turns}) > 1


def tasks_to_draw(lacking: int, contrast_share: float) -> int:
    """Estimate how many tasks will bring the lacking groups, if this share of all groups has contrast."""
    return math.ceil((lacking + SPARE_DEVIATIONS * math.sqrt(lacking * (1 - contrast_share))) / contrast_share)


class Dapo(Grpo):
    """Keeps the first groups with contrast in a fixed sequence of tasks, whatever the sizes of its draws."""

    settings: DapoSettings

    def __init__(self, settings: DapoSettings) -> None:
        super().__init__(settings)
        self._recently_drawn = self._recently_found = 0.0

    def gather(self, stage: Stage, step: Step) -> None:
        if step.group_size == 0:
            return
        self._recently_drawn *= STEP_DISCOUNT
        self._recently_found *= STEP_DISCOUNT
        wanted, drawn, rounds, fruitful_batches = stage.settings.tasks, 0, 0, 0
        while len(step.kept) < wanted and drawn < (limit := wanted * self._batch_limit(fruitful_batches)):
            places = range(drawn, min(drawn + self._draw_size(wanted - len(step.kept)), limit))
            groups = stage.rollout_at(step, places)
            found = {place: group for place, group in groups.items() if has_contrast(group)}
            step.kept = [*step.kept, *found.values()][:wanted]
            fruitful_batches = max(found) // wanted + 1 if found else fruitful_batches
            drawn, rounds = places.stop, rounds + 1
            self._recently_drawn += len(places)
            self._recently_found += len(found)
        step.metrics |= {"dapo/rounds": rounds, "dapo/drawn_groups": drawn, "dapo/kept_groups": len(step.kept)}
        if stage.env.settings.invalid_penalty:
            # These take only the places that are left, or one slip in a long episode would let any group through.
            teach_format = [group for group in step.sampled if differs_in_format(group) and not has_contrast(group)]
            step.kept += teach_format[: wanted - len(step.kept)]

    def _batch_limit(self, fruitful_batches: int) -> int:
        return min(self.settings.rounds, fruitful_batches + self.settings.patience)

    def _draw_size(self, lacking: int) -> int:
        if self._recently_found < NEGLIGIBLE_COUNT:
            return lacking
        return tasks_to_draw(lacking, self._recently_found / self._recently_drawn)

    def state(self) -> dict[str, Any]:
        return {"drawn": self._recently_drawn, "found": self._recently_found}

    def restore(self, state: dict[str, Any]) -> None:
        self._recently_drawn, self._recently_found = state.get("drawn", 0.0), state.get("found", 0.0)
