"""Compares each method with the baseline, by paired differences with 95% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ratchet.results.intervals import Parts, half_width, variance_parts
from ratchet.results.measured import Arm, Cost, MeasuredRun
from ratchet.results.pairing import Pairing, pair
from ratchet.results.probe_comparison import UNCLEAR, ProbeDifference, probe_differences

ACC, NEW_TASKS, FORGETTING = "ACC", "new-task success", "forgetting"
_RESAMPLES = 1000
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Difference:
    arm: str
    measure: str
    baseline: float
    value: float
    parts: Parts
    seeds: int
    tasks: int

    @property
    def change(self) -> float:
        return self.value - self.baseline

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval."""
        return half_width(self.parts)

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


def compare(arms: Sequence[Arm]) -> Comparison:
    pairings = [(arm, pair(arms[0], arm)) for arm in arms[1:]]
    differences = [one for arm, pairing in pairings for one in _differences(arm.name, pairing)]
    notes = [note for _, pairing in pairings for note in pairing.notes]
    probes = [one for arm, pairing in pairings for one in probe_differences(arm.name, pairing.pairs)]
    for arm in arms[1:]:
        named = {name for run in (*arms[0].runs, *arm.runs) for name in run.probes[-1]}
        if unpaired := sorted(named - {one.probe for one in probes if one.arm == arm.name}):
            notes.append(f"{arms[0].name} and {arm.name} have no items in common on: {', '.join(unpaired)}.")
    if any(one.seeds == 1 for one in differences):
        notes.append("With one seed, an interval covers the choice of tasks, and not the luck of training.")
    return Comparison(arms, differences, notes, probes)


def mean_cost(arm: Arm) -> Cost:
    return Cost(*map(fmean, zip(*(astuple(run.cost) for run in arm.runs), strict=True)))


def _differences(arm: str, pairing: Pairing) -> list[Difference]:
    rng, weights = np.random.default_rng(0), {}
    for env, tasks in pairing.tasks.items():
        even = np.full(len(tasks), 1 / len(tasks))
        # Row 0 weighs all tasks equally. The others are bootstrap resamples, shared by every run and stage.
        weights[env] = np.vstack([even, rng.multinomial(len(tasks), even, _RESAMPLES) / len(tasks)])
    sides = [[_measures(run, pairing.tasks, weights) for run in side] for side in zip(*pairing.pairs, strict=True)]
    differences = []
    for measure, envs in sides[0][0].items():
        # A measure over other environments is another measure, whatever its name.
        if envs.keys() == sides[1][0].get(measure, {}).keys():
            # Both arrays are indexed by seed, environment and resample.
            theirs, ours = (np.array([[run[measure][env] for env in envs] for run in side]) for side in sides)
            change, counts = ours - theirs, [len(pairing.tasks[env]) for env in envs]
            by_env = list(zip(change[..., 1:].mean(0).var(1).tolist(), counts, strict=True))
            parts = variance_parts(change[..., 0].mean(1).tolist(), by_env)
            means = float(theirs[..., 0].mean()), float(ours[..., 0].mean())
            differences.append(Difference(arm, measure, *means, parts, len(pairing.pairs), sum(counts)))
    return differences


def _measures(
    run: MeasuredRun, tasks: Mapping[str, Sequence[str]], weights: Mapping[str, Values]
) -> dict[str, dict[str, Values]]:
    """Return each environment's part of each measure, for every resample. A measure is the mean of its parts."""
    summary = run.summary
    by_row = {env: [weights[env] @ [row[env][task] for task in tasks[env]] for row in run.success] for env in tasks}
    measures = {env: {env: rows[-1]} for env, rows in by_row.items()}
    own_rows = {env: summary.own_rows(column) for column, env in enumerate(summary.envs) if summary.own_rows(column)}
    whole = list(own_rows or summary.envs)
    if len(whole) < 2 or not set(whole) <= by_row.keys():
        return measures
    overall = {
        ACC: {env: by_row[env][-1] for env in whole},
        NEW_TASKS: {env: by_row[env][rows[-1]] for env, rows in own_rows.items()},
        FORGETTING: {
            env: np.max(by_row[env][rows[0] : -1], 0) - by_row[env][-1]
            for env, rows in own_rows.items()
            if rows[-1] < len(summary.trained)
        },
    }
    return {measure: parts for measure, parts in overall.items() if parts} | measures
