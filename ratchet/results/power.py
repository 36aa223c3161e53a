"""How many seeds a study needs to show a difference of a given size."""

from bisect import bisect_left

import numpy as np

from ratchet.config.operations import MOST_SEEDS
from ratchet.results.intervals import LEVEL, Variance, margin

POWER = 0.8
# Two seeds say too little about their own spread to be advised.
_COUNTS = range(3, MOST_SEEDS + 1)
_QUANTILES = (np.arange(50) + 0.5) / 50


def power(measured: Variance, size: float, seeds: int, level: float = LEVEL) -> float:
    """Return the chance that a study with this many seeds, on as many tasks, shows a true difference of this size.

    A few seeds measure the variances badly, so the chance is averaged over the variances that could have given them.
    """
    from scipy.stats import chi2, norm, t

    degrees = measured.seeds - 1
    # Seeds that happen to agree will not do so again, as they differ at least by the noise of their episodes.
    between_seeds = np.maximum(measured.between_seeds * degrees / chi2.ppf(_QUANTILES, degrees), measured.episodes)
    seed_part = between_seeds[:, None] / seeds
    task_part = sum(part for part, _ in measured.task_parts)
    possible = np.maximum(task_part + measured.task_error * norm.ppf(_QUANTILES), 0)
    parts = [(seed_part, seeds - 1), *((possible * part / task_part, own) for part, own in measured.task_parts)]
    return float(t.cdf((size - margin(parts, level)) / np.sqrt(seed_part + possible), seeds - 1).mean())


def seeds_needed(measured: Variance, size: float, level: float = LEVEL) -> int | None:
    """Return the fewest seeds that give 80% power, or None if the most that a study can have would not.

    `measured` must come from two seeds or more, and `level` is that of the interval which is to leave out zero.
    """
    place = bisect_left(_COUNTS, POWER, key=lambda seeds: power(measured, size, seeds, level))
    return _COUNTS[place] if place < len(_COUNTS) else None


def has_too_few_tasks(measured: Variance, size: float) -> bool:
    """Whether the choice of tasks alone leaves so much doubt that no number of seeds gives 80% power."""
    return power(measured, size, MOST_SEEDS**3) < POWER
