"""The paired differences between any two arms of an experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np
from scipy.optimize import brentq

from ratchet.results.comparison import Difference, compare, mean_cost
from ratchet.results.intervals import Variance
from ratchet.results.measured import Arm, Cost
from ratchet.results.summary import Summary
from study.plan import Batch
from study.records import Record, Results

TURNS, BASE_LOSS = "turns to win", "rise in the loss on the base's own text"
_LEAST_P, _LEAST_SEEDS = 1e-6, 8


def _turns(theirs: Record, ours: Record) -> tuple[float, float]:
    """Only tasks that both won are counted, or an agent that also wins the long tasks would seem the slower one."""
    pairs = [pair for env, own in ours.turns_to_win.items() for pair in zip(theirs.turns_to_win[env], own, strict=True)]
    both = [(their, our) for their, our in pairs if their and our]
    return fmean(their for their, _ in both), fmean(our for _, our in both)


def _base_loss(record: Record) -> float:
    [probe] = record.summary.probes
    return probe.values[-1] - probe.values[0]


BY_SEED: dict[str, Callable[[Record, Record], tuple[float, float]]] = {
    TURNS: _turns,
    BASE_LOSS: lambda theirs, ours: (_base_loss(theirs), _base_loss(ours)),
}
"""Measures with one value for each of two paired runs, so that their intervals are over seeds alone."""


@dataclass(frozen=True)
class Experiment:
    records: dict[str, list[Record]]
    """The records of each arm, with one for each seed."""
    _compared: dict[tuple[str, str], Sequence[Difference]] = field(default_factory=dict)
    """One comparison gives every measure of a pair."""

    @property
    def baseline(self) -> str:
        return next(iter(self.records))

    @property
    def first_summary(self) -> Summary:
        """The summary of one run, for what all of them share: the model, the environments and the probes."""
        return self.records[self.baseline][0].summary

    @property
    def seeds(self) -> int:
        return len(self.records[self.baseline])

    def cost(self, arm: str) -> Cost:
        """The time is the median, which a slow spell of the machine moves least."""
        return replace(mean_cost(self._arm(arm)), seconds=median(one.cost.seconds for one in self.records[arm]))

    def difference(self, arm: str, against: str, measure: str) -> Difference | None:
        """Return the arm's paired difference from another, or None if the measure does not apply to both."""
        if measure in BY_SEED:
            theirs, ours = zip(*map(BY_SEED[measure], self.records[against], self.records[arm]), strict=True)
            variance = Variance.over_seeds(np.subtract(ours, theirs))
            return Difference(arm, measure, fmean(theirs), fmean(ours), variance, len(ours), tasks=0)
        if (pair := (against, arm)) not in self._compared:
            self._compared[pair] = compare([self._arm(name) for name in pair]).differences
        return next((one for one in self._compared[pair] if one.measure == measure), None)

    def _arm(self, name: str) -> Arm:
        return Arm(name, [record.measured() for record in self.records[name]])


def with_enough_seeds(results: Results, batches: Mapping[str, Batch]) -> dict[str, Experiment]:
    """Return the experiment of each batch for which every arm has been run with eight of its seeds, or with all."""
    experiments = {}
    for name, batch in batches.items():
        lacking = {seed for _, seed in results.missing(batch)}
        seeds = [seed for seed in batch.seeds if seed not in lacking]
        if not lacking or len(seeds) >= _LEAST_SEEDS:
            experiments[name] = Experiment({arm: [results.get(batch, arm, n) for n in seeds] for arm in batch.arms})
    return experiments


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
