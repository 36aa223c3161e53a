"""The wall-clock time and the counts of work that a benchmark measures on each side: Ratchet and its baseline."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ratchet.common.errors import RatchetError


@dataclass
class Side:
    seconds: float = 0.0
    work: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    def count(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.work[name] = self.work.get(name, 0) + amount


@dataclass(frozen=True)
class Timing:
    measured: str
    data: str
    ours: Side
    theirs: Side
    tolerance: float = 0.0
    """The relative difference that is allowed between the two sides' counts of work."""

    def __post_init__(self) -> None:
        for name in self.ours.work | self.theirs.work:
            ours, theirs = self.ours.work.get(name, 0), self.theirs.work.get(name, 0)
            if not math.isclose(ours, theirs, rel_tol=self.tolerance):
                raise RatchetError(f"The two sides did different work: {name} is {ours:g} against {theirs:g}.")

    @property
    def speedup(self) -> float:
        return self.theirs.seconds / self.ours.seconds

    def as_json(self) -> Mapping[str, object]:
        return {
            "speedup": self.speedup,
            "seconds": self.ours.seconds,
            "baseline_seconds": self.theirs.seconds,
            "measured": self.measured,
            "data": self.data,
            "work": self.ours.work,
            "baseline_work": self.theirs.work,
        }


def median_timing(timings: Sequence[Timing]) -> Timing:
    """Return the timing with the median ratio, or the lower of the two in the middle."""
    return sorted(timings, key=lambda timing: timing.speedup)[(len(timings) - 1) // 2]
