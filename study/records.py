"""What is kept of each finished run: enough to pair it with any other, and no text of the benchmarks."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, TypeAdapter

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer
from ratchet.results.arm_lookup import study_run_name
from ratchet.results.history import read_history
from ratchet.results.measured import Cost, MeasuredRun
from ratchet.results.outcomes import read_outcomes
from ratchet.results.run_folder import LIFECYCLE
from ratchet.results.summary import Summary
from ratchet.skills.bank import Decision
from ratchet.storage.files import read_json, read_model, read_records, write_json, write_text
from ratchet.storage.store import fingerprint
from study.plan import LEARNING_RATES, TUNED, TUNING_SEED, Batch, Rates, setups, sweep, trial_name, tuning

COMMITTED = Path(__file__).resolve().parent / "results"
_SWEEP = "sweep.json"
_CURVES = ("success", "trigger_rate", "drift", "energy")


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
    turns_to_win: dict[str, float]
    """For each environment, the mean number of turns in the last row's won episodes."""
    curves: dict[str, dict[str, list[float]]]
    """The training curves by stage and metric, each over the steps that log that metric."""
    decisions: dict[str, int]
    """Number of the skill audits' decisions of each kind, over all stages."""

    @classmethod
    def of(cls, folder: Path, settings: Layer) -> Self:
        run = MeasuredRun.read(folder)
        stages = [folder / row for row in run.summary.rows[1:]]
        ids = {env: sorted({task for row in run.success for task in row[env]}) for env in run.summary.envs}
        won = {env: [one for one in some if one.success] for env, some in read_outcomes(stages[-1]).items()}
        return cls(
            settings=settings,
            identity=run.identity,
            summary=run.summary,
            cost=run.cost,
            tasks={env: fingerprint(some)[:16] for env, some in ids.items()},
            success=[{env: list(map(row[env].get, some)) for env, some in ids.items()} for row in run.success],
            turns_to_win={env: fmean(len(one.actions) for one in some) for env, some in won.items() if some},
            curves={stage.name: _curves(stage) for stage in stages},
            decisions=Counter(one.op for at in stages for one in read_records(at / LIFECYCLE, TypeAdapter(Decision))),
        )

    def measured(self) -> MeasuredRun:
        def by_task(env: str, shares: list[float | None]) -> dict[str, float]:
            # Padded so that they sort as the ids did, and so are resampled alike.
            return {f"{self.tasks[env]}/{place:06}": share for place, share in enumerate(shares) if share is not None}

        success = [{env: by_task(env, shares) for env, shares in row.items()} for row in self.success]
        return MeasuredRun(self.summary, self.identity, success, self.cost)


def _curves(stage: Path) -> dict[str, list[float]]:
    history = read_history(stage)
    names = dict.fromkeys(name for step in history for name in step if name.partition("/")[0] in _CURVES)
    return {name: [round(step[name], 4) for step in history if name in step] for name in names}


class Trial(BaseModel):
    number: int
    state: str
    settings: Layer
    objective_by_stage: list[float]
    acc: float | None = None
    forgetting: float | None = None


class SweepRecord(BaseModel):
    settings: Layer
    best: list[int]
    trials: list[Trial]

    def winner(self) -> Trial:
        return next(trial for trial in self.trials if trial.number == self.best[0])

    def best_supervision(self) -> Layer:
        return {key.rpartition(".")[2]: value for key, value in self.winner().settings.items()}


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

    def find_sweep(self, settings: Layer) -> SweepRecord | None:
        record = read_model(file, SweepRecord) if (file := self.folder / _SWEEP).is_file() else None
        return record if record and record.settings == settings else None

    def keep_sweep(self, settings: Layer, folder: Path) -> SweepRecord:
        record = SweepRecord(settings=settings, **read_json(folder / _SWEEP))
        write_json(self.folder / _SWEEP, record)
        return record

    def finished_sweep(self) -> SweepRecord | None:
        return self.find_sweep(sweep(self.rates()))

    def finished_setups(self) -> dict[str, Record]:
        """Return the record of each candidate for the defaults, or nothing until all of them have been run."""
        if not (swept := self.finished_sweep()):
            return {}
        batch = setups(self.rates(), swept.best_supervision())
        return {} if self.missing(batch) else {arm: self.get(batch, arm, TUNING_SEED) for arm in batch.arms}

    def trials(self) -> dict[str, dict[float, float]]:
        """Each tuned method's success on validation tasks, by learning rate."""
        batch = tuning()
        return {
            name: {rate: self.get(batch, trial_name(name, rate), TUNING_SEED).summary.acc for rate in LEARNING_RATES}
            for name in TUNED
        }

    def rates(self) -> Rates:
        """Return each method's best learning rate. Of rates that did equally well, the lowest is taken."""
        return {name: max(tried, key=tried.__getitem__) for name, tried in self.trials().items()}
