"""The guard's control: rehearse as many tokens as the guard would, from rows that are drawn at random."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from ratchet.common.seeds import shuffled
from ratchet.methods.retention.guard import Guard, Rehearsal, RehearsalSettings
from ratchet.training.samples import Row
from ratchet.training.stage import Kind, Stage, Step


class ReplaySettings(RehearsalSettings):
    kind: Literal["replay"] = "replay"

    def build(self) -> Kind:
        return Replay(self)


def within_budget(rows: Sequence[Row], tokens: int) -> list[Row]:
    """Return as many of the first rows as come nearest to having this many target tokens."""
    taken = []
    for row in rows:
        if tokens < len(row.positions) / 2:
            break
        taken.append(row)
        tokens -= len(row.positions)
    return taken


class Replay(Guard):
    def choose(self, stage: Stage, step: Step, fallen: Sequence[Rehearsal], kept: Sequence[Row]) -> Sequence[Rehearsal]:
        order = shuffled(kept, stage.seed, stage.name, stage.env_name, step.number)
        rows = within_budget(order, sum(len(one.weights) for one in fallen))
        # The total weight is the guard's, so that the two kinds differ only in which rows get it.
        total = sum(fmean(one.weights) for one in fallen)
        return [Rehearsal(row, [total / len(rows)] * len(row.positions)) for row in rows]
