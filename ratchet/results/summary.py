"""metrics.json: a run's retention matrix, and the metrics that are computed from it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import BaseModel

from ratchet.config.schema import BASE, Config
from ratchet.probes.readings import ProbeReading
from ratchet.results.abilities import ProbeColumn, probe_columns
from ratchet.results.cell_changes import CellChange, cell_changes
from ratchet.results.intervals import success_interval
from ratchet.results.retention import retention_metrics
from ratchet.results.stage_methods import StageMethod
from ratchet.storage.files import up_to
from ratchet.storage.versions import VERSIONS
from ratchet.training.evaluation import Evaluation

EVALUATED = "agent"
METRIC_TITLES = {"acc": "ACC", "bwt": "BWT", "fwt": "FWT", "forgetting": "Forgetting"}


class Summary(BaseModel):
    """A run's results. Each matrix has a row for each agent in `rows` and a column for each of `envs`."""

    version: Annotated[int, up_to(VERSIONS["metrics.json"])] = VERSIONS["metrics.json"]
    name: str
    model: str
    split: str
    envs: list[str]
    rows: list[str]
    trained: list[list[int]]
    """The columns on which each stage trained."""
    methods: list[StageMethod] = []
    """How each stage was trained. Earlier releases did not write it."""
    data: dict[str, str]
    episodes: list[int]
    success: list[list[float]]
    intervals: list[list[tuple[float, float]]] | None = None
    """The 95% interval of each success rate, with tasks as the unit of sampling."""
    changes: list[list[CellChange | None]] | None = None
    """Each cell's paired change since its environment's own stage ended. Earlier releases did not write it."""
    success_without_skills: list[list[float]] | None = None
    """Success with no skills in the prompt, or None if none were ever shown. A cell without skills equals `success`."""
    cells_with_skills: list[tuple[int, int]] = []
    score: list[list[float]]
    lost_episodes: list[list[int]]
    breakdown: list[list[dict[str, dict[str, float]]]]
    acc: float
    bwt: float | None
    fwt: float | None
    forgetting: float | None
    out_of_format: list[list[float]] | None = None
    """The share of replies from which no action could be read."""
    loss: list[list[float | None]] | None = None
    """The held-out loss in each column of recorded conversations, or None if there is no such column."""
    probes: list[ProbeColumn] = []
    lost_abilities: list[str] = []
    """One clause for each probe on which the last agent is worse than the base by more than the tolerance."""

    @classmethod
    def of(
        cls,
        name: str,
        config: Config,
        data: Mapping[str, str],
        matrix: Sequence[Sequence[Evaluation]],
        readings: Sequence[Mapping[str, ProbeReading]] = (),
        lost_abilities: Sequence[str] = (),
    ) -> Self:
        """Summarise a run. A one-row matrix is an agent that was only evaluated. `readings` has each row's probes."""
        success = [[cell.success for cell in row] for row in matrix]
        bare = [[(cell.without_skills or cell).success for cell in row] for row in matrix]
        with_skills = [(i, j) for i, row in enumerate(matrix) for j, cell in enumerate(row) if cell.without_skills]
        losses = [[cell.loss for cell in row] for row in matrix]
        trained = config.trained_columns if matrix[1:] else []
        return cls.model_validate(
            {
                "name": name,
                "model": config.model.name,
                "split": config.evaluation.split,
                "envs": config.columns,
                "rows": [BASE, *(stage.name for stage in config.stages)] if trained else [EVALUATED],
                "trained": trained,
                "methods": [StageMethod.of(stage) for stage in config.stages] if trained else [],
                "data": {env: data[env] for env in config.columns},
                "episodes": [len(cell.outcomes) + cell.lost for cell in matrix[0]],
                "success": success,
                "intervals": [[success_interval(cell.success, cell.task_count) for cell in row] for row in matrix],
                "changes": cell_changes(matrix, trained),
                "success_without_skills": bare if with_skills else None,
                "cells_with_skills": with_skills,
                "score": [[cell.score for cell in row] for row in matrix],
                "lost_episodes": [[cell.lost for cell in row] for row in matrix],
                "breakdown": [[cell.breakdown() for cell in row] for row in matrix],
                "out_of_format": [[cell.out_of_format for cell in row] for row in matrix],
                "loss": losses if any(loss is not None for loss in losses[0]) else None,
                "probes": probe_columns(config.ability_probes, readings),
                "lost_abilities": lost_abilities,
                **retention_metrics(success, trained),
            }
        )

    def row_title(self, row: int) -> str:
        return f"after {self.rows[row]}" if row else self.rows[0]

    def interval_text(self, row: int, column: int) -> str:
        return "–".join(f"{100 * end:.1f}" for end in self.intervals[row][column]) if self.intervals else ""

    def change(self, row: int, column: int) -> CellChange | None:
        return self.changes[row][column] if self.changes else None

    def format_text(self, row: int, column: int) -> str:
        share = self.out_of_format[row][column] if self.out_of_format else 0
        return f"{100 * share:.1f}% out of format" if share else ""

    def loss_text(self, row: int, column: int) -> str:
        loss = self.loss[row][column] if self.loss else None
        return "" if loss is None else f"loss {loss:.3f}"

    def is_own(self, row: int, column: int) -> bool:
        return row > 0 and column in self.trained[row - 1]

    def own_rows(self, column: int) -> list[int]:
        return [row for row in range(len(self.rows)) if self.is_own(row, column)]

    def showed_skills(self, row: int, column: int) -> bool:
        return (row, column) in self.cells_with_skills

    def is_graded(self, column: int) -> bool:
        """Whether the mean score says something that success does not."""
        return any(score[column] != success[column] for score, success in zip(self.score, self.success, strict=True))

    def headline(self) -> dict[str, str]:
        """Format ACC, BWT, FWT and forgetting in percentage points, for display."""
        values = {name: getattr(self, name) for name in METRIC_TITLES}
        return {
            METRIC_TITLES[name]: "n/a" if value is None else format(100 * value, "+.1f" if "wt" in name else ".1f")
            for name, value in values.items()
        }
