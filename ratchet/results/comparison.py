"""Each arm against the first: paired differences with their intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ratchet.results.intervals import difference_reach
from ratchet.results.measured import Arm, Cost, MeasuredRun
from ratchet.results.pairing import Pairing, pair
from ratchet.results.retention import retention_metrics

ACC, NEW_TASKS, FORGETTING = "ACC", "new-task success", "forgetting"
UNCLEAR = "no clear difference"
_RESAMPLES = 1000
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Difference:
    arm: str
    measure: str
    baseline: float
    value: float
    reach: float
    """Half the 95% interval."""
    seeds: int
    tasks: int

    @property
    def change(self) -> float:
        return self.value - self.baseline

    @property
    def verdict(self) -> str:
        if abs(self.change) <= self.reach:
            return UNCLEAR
        return "better" if (self.change > 0) != (self.measure == FORGETTING) else "worse"


@dataclass(frozen=True)
class Comparison:
    arms: Sequence[Arm]
    """The baseline comes first."""
    differences: list[Difference]
    notes: list[str]


def compare(arms: Sequence[Arm]) -> Comparison:
    pairings = [(arm, pair(arms[0], arm)) for arm in arms[1:]]
    differences = [one for arm, pairing in pairings for one in _differences(arm.name, pairing)]
    notes = [note for _, pairing in pairings for note in pairing.notes]
    if any(one.seeds == 1 for one in differences):
        notes.append("With one seed, an interval covers the choice of tasks, and not the luck of training.")
    return Comparison(arms, differences, notes)


def mean_cost(arm: Arm) -> Cost:
    return Cost(*map(fmean, zip(*(astuple(run.cost) for run in arm.runs), strict=True)))


def _differences(arm: str, pairing: Pairing) -> list[Difference]:
    rng, weights = np.random.default_rng(0), {}
    for env, tasks in pairing.tasks.items():
        even = np.full(len(tasks), 1 / len(tasks))
        # The sample as it is, and then its resamples, which are the same for every run and row.
        weights[env] = np.vstack([even, rng.multinomial(len(tasks), even, _RESAMPLES) / len(tasks)])
    sides = [[_measures(run, pairing.tasks, weights) for run in side] for side in zip(*pairing.pairs, strict=True)]
    differences = []
    # A measure over other environments is another measure, whatever its name.
    for key in (key for key in sides[0][0] if key in sides[1][0]):
        (measure, envs), (theirs, ours) = key, (np.array([run[key] for run in side]) for side in sides)
        change, count = ours - theirs, sum(len(pairing.tasks[env]) for env in envs)
        reach = difference_reach(change[:, 0].tolist(), float(change[:, 1:].mean(0).var()), count)
        means = float(theirs[:, 0].mean()), float(ours[:, 0].mean())
        differences.append(Difference(arm, measure, *means, reach, len(pairing.pairs), count))
    return differences


def _measures(
    run: MeasuredRun, tasks: Mapping[str, Sequence[str]], weights: Mapping[str, Values]
) -> dict[tuple[str, frozenset[str]], Values]:
    """By name and by the environments that it is over, each measure's value in every resample."""
    envs, summary = list(tasks), run.summary
    by_row = [[weights[env] @ [row[env][task] for task in tasks[env]] for env in envs] for row in run.success]
    success = np.array(by_row)
    measures = {(env, frozenset([env])): success[-1, column] for column, env in enumerate(envs)}
    stages = [[summary.envs[column] for column in columns] for columns in summary.trained]
    last_row = {env: row for row, own in enumerate(stages, start=1) for env in own}
    whole = frozenset(last_row or summary.envs)
    if len(whole) < 2 or not whole <= set(envs):
        return measures
    trained = [[envs.index(env) for env in own] for own in stages]
    metrics = [retention_metrics(matrix, trained) for matrix in success.transpose(2, 0, 1).tolist()]
    overall = {(ACC, whole): np.array([one["acc"] for one in metrics])}
    if stages:
        overall[NEW_TASKS, whole] = np.mean([success[row, envs.index(env)] for env, row in last_row.items()], 0)
    if earlier := frozenset(env for env, row in last_row.items() if row < len(stages)):
        overall[FORGETTING, earlier] = np.array([one["forgetting"] for one in metrics])
    return overall | measures
