"""The paired differences between any two arms of an experiment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np
from scipy.optimize import brentq

from ratchet.results.comparison import Difference, compare, mean_cost
from ratchet.results.intervals import Variance
from ratchet.results.measured import Arm, Cost
from study.plan import EXPERIMENTS, SEEDS, experiment
from study.records import Record, Results

WITHHELD, TURNS, DRIFT = "success with skills withheld", "turns of a won episode", "drift"
_LEAST_P = 1e-6


def _withheld(record: Record) -> float:
    return fmean((record.summary.success_without_skills or record.summary.success)[-1])


def _drift(record: Record) -> float:
    """The mean over later stages and earlier environments, at each stage's end."""
    curves = (curve for stage in record.curves.values() for name, curve in stage.items() if name.startswith("drift/"))
    return fmean(curve[-1] for curve in curves)


BY_SEED: dict[str, Callable[[Record], float]] = {
    WITHHELD: _withheld,
    TURNS: lambda record: fmean(record.turns_to_win.values()),
    DRIFT: _drift,
}
"""Measures that a record has only as a whole, so that their intervals are over seeds alone."""


@dataclass(frozen=True)
class Experiment:
    name: str
    records: dict[str, list[Record]]
    """The records of each arm, with one for each seed."""
    _compared: dict[tuple[str, str], Sequence[Difference]] = field(default_factory=dict)
    """One comparison gives every measure of a pair."""

    @property
    def baseline(self) -> str:
        return next(iter(self.records))

    def title(self, arm: str) -> str:
        return EXPERIMENTS[self.name][arm].title

    def cost(self, arm: str) -> Cost:
        """The time is the median, which a slow spell of the machine moves least."""
        return replace(mean_cost(self._arm(arm)), seconds=median(one.cost.seconds for one in self.records[arm]))

    def difference(self, arm: str, against: str, measure: str) -> Difference | None:
        """Return the arm's paired difference from another, or None if the measure does not apply to both."""
        if measure in BY_SEED:
            theirs, ours = (list(map(BY_SEED[measure], self.records[side])) for side in (against, arm))
            variance = Variance.over_seeds(np.subtract(ours, theirs))
            return Difference(arm, measure, fmean(theirs), fmean(ours), variance, len(ours), tasks=0)
        if (pair := (against, arm)) not in self._compared:
            self._compared[pair] = compare([self._arm(name) for name in pair]).differences
        return next((one for one in self._compared[pair] if one.measure == measure), None)

    def _arm(self, name: str) -> Arm:
        return Arm(name, [record.measured() for record in self.records[name]])


def finished_experiments(results: Results) -> dict[str, Experiment]:
    rates = results.rates()
    batches = [batch for name in EXPERIMENTS if not results.missing(batch := experiment(name, rates))]
    return {
        batch.name: Experiment(batch.name, {arm: [results.get(batch, arm, n) for n in SEEDS] for arm in batch.arms})
        for batch in batches
    }


def p_value(difference: Difference) -> float:
    """The p at which the 1 − p interval just reaches zero."""

    def room(p: float) -> float:
        return abs(difference.change) - float(difference.variance.half_width(1 - p))

    if not difference.change:
        return 1.0
    return _LEAST_P if room(_LEAST_P) >= 0 else float(brentq(room, _LEAST_P, 1))


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[place] = min(1.0, max(highest, (len(p_values) - rank) * p_values[place]))
    return adjusted
