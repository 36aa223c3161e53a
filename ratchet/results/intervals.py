"""95% intervals, for one success rate and for a paired difference."""

import math
from collections.abc import Sequence
from statistics import NormalDist, variance

LEVEL = 0.95
Parts = Sequence[tuple[float, int]]
"""The independent parts of a difference's variance, each with its degrees of freedom."""


def success_interval(rate: float, tasks: int) -> tuple[float, float]:
    """Wilson's. Several episodes of one task count as one, which can only widen it."""
    pull = NormalDist().inv_cdf((1 + LEVEL) / 2) ** 2 / tasks
    middle, reach = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, (middle - reach) / (1 + pull)), min(1.0, (middle + reach) / (1 + pull))


def variance_parts(by_seed: Sequence[float], by_env: Sequence[tuple[float, int]] = ()) -> Parts:
    """Of a difference that is a mean over seeds and environments.

    `by_env` has the variance of each environment's own difference over resampled tasks, and its number of tasks.
    """
    # As if one more task had gone each way. A few tasks that all agree would otherwise have no variance.
    parts = [((spread + 2 / tasks**2) / len(by_env) ** 2, max(tasks - 1, 1)) for spread, tasks in by_env]
    if len(by_seed) > 1:
        parts.append((variance(by_seed) / len(by_seed), len(by_seed) - 1))
    return parts


def difference_reach(parts: Parts, level: float = LEVEL) -> float:
    """Half the interval."""
    from scipy.stats import t

    # Banerjee's sum. Welch's is narrower, and with three seeds it raises too many false alarms.
    return math.sqrt(sum(part * t.ppf((1 + level) / 2, degrees) ** 2 for part, degrees in parts))
