"""Tells whether a result has fallen, from two measurements of the same tasks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, variance


@dataclass(frozen=True)
class Change:
    mean: float
    margin: float
    """Half the width of the mean's confidence interval."""
    tasks: int

    def is_fall(self, tolerance: float = 0.0) -> bool:
        """Whether it has gone down by more than noise explains, and also by more than the tolerance."""
        return -self.mean > max(self.margin, tolerance)


def paired_change(before: Mapping[str, float], after: Mapping[str, float], level: float = 0.95) -> Change:
    """Compare each task's result with its own earlier one. Tasks that only one side has are left out."""
    from scipy.stats import t

    changes = [after[task] - value for task, value in before.items() if task in after]
    if (count := len(changes)) < 2:
        return Change(fmean(changes or [0.0]), math.inf, count)
    # Smoothed as if one more task had gone each way, or a few tasks that all agree would have no variance.
    spread = variance(changes) / count + 2 * (max(map(abs, changes)) / count) ** 2
    return Change(fmean(changes), float(t.ppf((1 + level) / 2, count - 1)) * math.sqrt(spread), count)
