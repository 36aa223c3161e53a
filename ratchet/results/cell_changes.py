"""How each cell of the retention matrix differs from the level that it should have kept, paired by task."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from ratchet.results.falls import task_scores
from ratchet.training.evaluation import Evaluation
from ratchet.training.paired import paired_change


class CellChange(BaseModel):
    since: int
    """The row at which the environment's own stage last ended, or the base's row if no stage trains on it."""
    mean: float
    margin: float
    """Half the width of the 95% interval."""
    fell: bool
    """Whether success went down by more than noise explains."""

    @property
    def text(self) -> str:
        size = f"fell {-100 * self.mean:.1f}" if self.fell else f"{100 * self.mean:+z.1f}"
        return f"{size} ± {100 * self.margin:.1f}"


def cell_changes(
    matrix: Sequence[Sequence[Evaluation]], trained: Sequence[Sequence[int]]
) -> list[list[CellChange | None]]:
    """A cell has no change until its environment's own stage is over, or if fewer than two tasks can be paired."""

    def change(row: int, column: int) -> CellChange | None:
        own = [number for number, columns in enumerate(trained, start=1) if column in columns] or [0]
        since = max((number for number in own if number <= row), default=row)
        if since == row:
            return None
        before, after = (task_scores(matrix[number][column].outcomes) for number in (since, row))
        found = paired_change(before, after)
        if math.isinf(found.margin):
            return None
        return CellChange(since=since, mean=found.mean, margin=found.margin, fell=found.is_fall())

    return [[change(row, column) for column in range(len(cells))] for row, cells in enumerate(matrix)]
