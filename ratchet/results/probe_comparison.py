"""Paired differences between two arms' last agents on the probes of general ability."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ratchet.probes.readings import Measure, ProbeReading
from ratchet.results.intervals import Values, Variance
from ratchet.results.measured import MeasuredRun

UNCLEAR = "no clear difference"


@dataclass(frozen=True)
class ProbeDifference:
    arm: str
    probe: str
    measure: Measure
    base: float
    """The probe's value for the baseline's model before any training."""
    baseline: float
    value: float
    half_width: float
    """Half the width of the 95% interval."""
    seeds: int
    items: int

    @property
    def change(self) -> float:
        return self.value - self.baseline

    @property
    def interval(self) -> tuple[float, float]:
        return self.change - self.half_width, self.change + self.half_width

    @property
    def verdict(self) -> str:
        if abs(self.change) <= self.half_width:
            return UNCLEAR
        return "better" if (self.change > 0) == (self.measure == "accuracy") else "worse"


def common_items(runs: Sequence[MeasuredRun], probe: str) -> list[str]:
    """Return the probe's items that all runs measured. Items match by content, and not by the probe's name alone."""
    readings = [run.probes[-1].get(probe) for run in runs]
    return sorted(set.intersection(*(set(reading.items) if reading else set() for reading in readings)))


def probe_differences(arm: str, pairs: Sequence[tuple[MeasuredRun, MeasuredRun]]) -> Iterator[ProbeDifference]:
    """Yield the paired difference on each probe. The baseline's run is the first of each pair."""
    baselines, others = zip(*pairs, strict=True)
    for probe, reading in baselines[0].probes[-1].items():
        if not (items := common_items([*baselines, *others], probe)):
            continue
        base, theirs, ours = (
            np.array([_values(run.probes[row][probe], items) for run in runs])
            for runs, row in ((baselines, 0), (baselines, -1), (others, -1))
        )
        half_width = float(Variance.over_seeds_and_tasks([ours - theirs]).half_width())
        means = [float(side.mean()) for side in (base, theirs, ours)]
        yield ProbeDifference(
            arm, probe, reading.measure, means[0], means[1], means[2], half_width, len(pairs), len(items)
        )


def _values(reading: ProbeReading, items: Sequence[str]) -> Values:
    """Give each item a value, so that their mean has the value and the variance of the probe's ratio of two sums."""
    totals, counts = np.array([reading.items[item] for item in items]).T
    ratio = totals.sum() / counts.sum()
    return np.asarray(ratio + (totals - ratio * counts) / counts.mean())
