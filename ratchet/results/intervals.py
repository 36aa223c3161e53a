"""95% intervals, for one success rate and for a paired difference."""

import math
from collections.abc import Sequence
from statistics import NormalDist, variance

LEVEL = 0.95
Parts = Sequence[tuple[float, int]]
"""The independent parts of a difference's variance, each with its degrees of freedom."""


def success_interval(rate: float, tasks: int) -> tuple[float, float]:
    """Return Wilson's interval. Several episodes of one task count as one observation, which can only widen it."""
    pull = NormalDist().inv_cdf((1 + LEVEL) / 2) ** 2 / tasks
    middle, margin = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, (middle - margin) / (1 + pull)), min(1.0, (middle + margin) / (1 + pull))


def variance_parts(by_seed: Sequence[float], by_env: Sequence[tuple[float, int]] = ()) -> Parts:
    """Split the variance of a difference, which is a mean over seeds and environments, into independent parts.

    `by_env` has the variance of each environment's own difference over resampled tasks, and its number of tasks.
    """
    # Smoothed as if one more task had gone each way, or a few tasks that all agree would have no variance.
    parts = [((spread + 2 / tasks**2) / len(by_env) ** 2, max(tasks - 1, 1)) for spread, tasks in by_env]
    if len(by_seed) > 1:
        parts.append((variance(by_seed) / len(by_seed), len(by_seed) - 1))
    return parts


def half_width(parts: Parts, level: float = LEVEL) -> float:
    """Return half the width of the confidence interval of a difference whose variance has these parts."""
    from scipy.stats import t

    # This is Banerjee's interval. Welch's is narrower, and with three seeds it gives too many false positives.
    return math.sqrt(sum(part * t.ppf((1 + level) / 2, degrees) ** 2 for part, degrees in parts))
