"""What is kept of each finished run: enough to pair it with any other, and no text of the benchmarks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer
from ratchet.results.arm_lookup import study_run_name
from ratchet.results.measured import Cost, MeasuredRun
from ratchet.results.outcomes import read_outcomes
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model, write_text
from ratchet.storage.store import fingerprint
from ratchet.training.evaluation import Outcome
from study.plan import LEARNING_RATES, ONE_RATE, TUNED, Batch, Rates, trial_name, tuning

COMMITTED = Path(__file__).resolve().parent / "results"


class Record(BaseModel):
    settings: Layer
    """The settings that the plan gave the run."""
    identity: dict[str, Any]
    summary: Summary
    cost: Cost
    tasks: dict[str, str]
    """For each environment, a hash of its tasks' ids."""
    success: list[dict[str, list[float | None]]]
    """Each task's success by row and environment, in the order of the ids. It is None if faults took its episodes."""
    turns_to_win: dict[str, list[float | None]]
    """By environment, the mean length of each task's won episodes in the last row. It is None if none was won."""

    @classmethod
    def of(cls, folder: Path, settings: Layer) -> Self:
        run = MeasuredRun.read(folder)
        ids = {env: sorted({task for row in run.success for task in row[env]}) for env in run.summary.envs}
        last = read_outcomes(folder / run.summary.rows[-1])
        return cls(
            settings=settings,
            identity=run.identity,
            summary=run.summary,
            cost=run.cost,
            tasks={env: fingerprint(some)[:16] for env, some in ids.items()},
            success=[{env: list(map(row[env].get, some)) for env, some in ids.items()} for row in run.success],
            turns_to_win={env: list(map(_turns_to_win(last[env]).get, some)) for env, some in ids.items()},
        )

    def measured(self) -> MeasuredRun:
        def by_task(env: str, shares: list[float | None]) -> dict[str, float]:
            # Padded so that they sort as the ids did, and so are resampled alike.
            return {f"{self.tasks[env]}/{place:06}": share for place, share in enumerate(shares) if share is not None}

        success = [{env: by_task(env, shares) for env, shares in row.items()} for row in self.success]
        return MeasuredRun(self.summary, self.identity, success, self.cost)


def _turns_to_win(outcomes: Sequence[Outcome]) -> dict[str, float]:
    lengths = defaultdict(list)
    for one in outcomes:
        if one.success:
            lengths[one.task].append(len(one.actions))
    return {task: fmean(some) for task, some in lengths.items()}


@dataclass(frozen=True)
class Results:
    folder: Path

    def file(self, batch: Batch, arm: str, seed: int) -> Path:
        return self.folder / batch.name / f"{study_run_name(arm, seed)}.json"

    def find(self, batch: Batch, arm: str, seed: int) -> Record | None:
        """Return the run's record, or None if there is none or the plan has changed since the run."""
        file = self.file(batch, arm, seed)
        record = read_model(file, Record) if file.is_file() else None
        return record if record and record.settings == batch.settings(arm, seed) else None

    def get(self, batch: Batch, arm: str, seed: int) -> Record:
        if record := self.find(batch, arm, seed):
            return record
        raise RatchetError(f"{self.file(batch, arm, seed)} is missing, or has other settings. `make study` runs it.")

    def missing(self, batch: Batch) -> list[tuple[str, int]]:
        return [(arm, seed) for seed in batch.seeds for arm in batch.arms if not self.find(batch, arm, seed)]

    def keep(self, batch: Batch, arm: str, seed: int, run: Path) -> None:
        record = Record.of(run, batch.settings(arm, seed))
        write_text(self.file(batch, arm, seed), record.model_dump_json() + "\n")

    def trials(self) -> dict[str, dict[float, float]]:
        """Each tuned method's mean success on validation tasks, by learning rate."""
        batch = tuning()

        def success(arm: str) -> float:
            return fmean(self.get(batch, arm, seed).summary.acc for seed in batch.seeds)

        return {name: {rate: success(trial_name(name, rate)) for rate in LEARNING_RATES} for name in TUNED}

    def rates(self) -> Rates:
        """Return each method's best learning rate. Of rates that did equally well, the lowest is taken."""
        trials = self.trials()
        together = {rate: fmean(trials[name][rate] for name in ONE_RATE) for rate in LEARNING_RATES}
        trials |= dict.fromkeys(ONE_RATE, together)
        return {name: max(tried, key=tried.__getitem__) for name, tried in trials.items()}
