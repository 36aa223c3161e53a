"""Compares each method with the baseline, by paired differences with 95% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

import numpy as np

from ratchet.config.operations import DETECT_POINTS
from ratchet.results.intervals import Values, Variance
from ratchet.results.measured import Arm, Cost, MeasuredRun
from ratchet.results.pairing import Pairing, pair
from ratchet.results.probe_comparison import UNCLEAR, ProbeDifference, probe_differences

ACC, NEW_TASKS, FORGETTING = "ACC", "new-task success", "forgetting"


@dataclass(frozen=True)
class Difference:
    arm: str
    measure: str
    baseline: float
    value: float
    variance: Variance
    seeds: int
    tasks: int

    @property
    def change(self) -> float:
        return self.value - self.baseline

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval."""
        return float(self.variance.half_width())

    @property
    def interval(self) -> tuple[float, float]:
        # Forgetting can be negative, so its differences can be twice as large.
        most = 2.0 if self.measure == FORGETTING else 1.0
        return max(self.change - self.half_width, -most), min(self.change + self.half_width, most)

    @property
    def verdict(self) -> str:
        if abs(self.change) <= self.half_width:
            return UNCLEAR
        return "better" if (self.change > 0) != (self.measure == FORGETTING) else "worse"


@dataclass(frozen=True)
class Comparison:
    arms: Sequence[Arm]
    """The methods that are compared, with the baseline first."""
    differences: list[Difference]
    notes: list[str]
    probes: Sequence[ProbeDifference] = ()
    detect: float = DETECT_POINTS
    """The size of difference, in percentage points, for which the needed seeds are given."""


def compare(arms: Sequence[Arm], detect: float = DETECT_POINTS) -> Comparison:
    pairings = [(arm, pair(arms[0], arm)) for arm in arms[1:]]
    differences = [one for arm, pairing in pairings for one in _differences(arm.name, pairing)]
    notes = [note for _, pairing in pairings for note in pairing.notes]
    probes = [one for arm, pairing in pairings for one in probe_differences(arm.name, pairing.pairs)]
    for arm in arms[1:]:
        named = {name for run in (*arms[0].runs, *arm.runs) for name in run.probes[-1]}
        if unpaired := sorted(named - {one.probe for one in probes if one.arm == arm.name}):
            notes.append(f"{arms[0].name} and {arm.name} have no items in common on: {', '.join(unpaired)}.")
    if any(one.seeds == 1 for one in differences):
        notes.append(
            "With one seed, an interval covers the choice of tasks, and not the luck of training. "
            "It takes two seeds or more to tell how many are needed."
        )
    return Comparison(arms, differences, notes, probes, detect)


def mean_cost(arm: Arm) -> Cost:
    return Cost(*map(fmean, zip(*(astuple(run.cost) for run in arm.runs), strict=True)))


def forgotten(rows: Values) -> Values:
    """Return each task's fall from the row with the best mean to the last. The last two axes are rows and tasks."""
    best = rows[..., :-1, :].mean(-1, keepdims=True).argmax(-2, keepdims=True)
    return np.take_along_axis(rows, best, -2)[..., 0, :] - rows[..., -1, :]


def _differences(arm: str, pairing: Pairing) -> list[Difference]:
    sides = [[_measures(run, pairing.tasks) for run in side] for side in zip(*pairing.pairs, strict=True)]
    differences = []
    for measure, envs in sides[0][0].items():
        # A measure over other environments is another measure, whatever its name.
        if envs.keys() == sides[1][0].get(measure, {}).keys():
            # Each side has an array for each environment, indexed by seed and task.
            theirs, ours = ([np.array([run[measure][env] for run in side]) for env in envs] for side in sides)
            variance = Variance.over_seeds_and_tasks([our - their for our, their in zip(ours, theirs, strict=True)])
            baseline, value = (fmean(env.mean() for env in side) for side in (theirs, ours))
            tasks = sum(len(pairing.tasks[env]) for env in envs)
            differences.append(Difference(arm, measure, baseline, value, variance, len(pairing.pairs), tasks))
    return differences


def _measures(run: MeasuredRun, tasks: Mapping[str, Sequence[str]]) -> dict[str, dict[str, Values]]:
    """Return each measure's value on every task, by environment. A measure is the mean of the environments' means."""
    summary = run.summary
    by_row = {env: np.array([[row[env][task] for task in tasks[env]] for row in run.success]) for env in tasks}
    measures = {env: {env: rows[-1]} for env, rows in by_row.items()}
    own_rows = {env: summary.own_rows(column) for column, env in enumerate(summary.envs) if summary.own_rows(column)}
    whole = list(own_rows or summary.envs)
    if len(whole) < 2 or not set(whole) <= by_row.keys():
        return measures
    overall = {
        ACC: {env: by_row[env][-1] for env in whole},
        NEW_TASKS: {env: by_row[env][rows[-1]] for env, rows in own_rows.items()},
        FORGETTING: {
            env: forgotten(by_row[env][rows[0] :]) for env, rows in own_rows.items() if rows[-1] < len(summary.trained)
        },
    }
    return {measure: parts for measure, parts in overall.items() if parts} | measures
