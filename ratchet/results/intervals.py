"""95% intervals, for one success rate and for a paired difference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.95
_LUCKIEST = 0.05
"""The spread of seeds is taken to be at least this quantile of what the noise of episodes alone would give."""
Values = NDArray[np.float64]
Parts = Sequence[tuple[Values, int]]
"""The independent parts of a difference's variance, each with its degrees of freedom."""


def success_interval(rate: float, tasks: int) -> tuple[float, float]:
    """Return Wilson's interval. Several episodes of one task count as one observation, which can only widen it."""
    pull = NormalDist().inv_cdf((1 + LEVEL) / 2) ** 2 / tasks
    middle, margin = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, (middle - margin) / (1 + pull)), min(1.0, (middle + margin) / (1 + pull))


@dataclass(frozen=True)
class Variance:
    """What makes a mean difference uncertain: the luck of training, the noise of episodes, and the choice of tasks.

    Axes before the seeds' are kept in every field, so that a simulation can judge many studies at once.
    """

    seeds: int
    between_seeds: Values
    """The variance of one seed's mean difference, including the noise of its episodes. It is zero with one seed."""
    episodes: Values
    """The variance that the noise of episodes alone gives one seed's mean difference. It is zero with one seed."""
    task_parts: Parts
    """Each environment's share of the variance that more seeds would not reduce. With one seed, it holds the noise."""
    task_error: Values
    """The standard error of the sum of `task_parts`."""

    @classmethod
    def over_seeds(cls, changes: Values) -> Self:
        """Measure a difference that has one value for each of two or more seeds, and none for tasks."""
        between = changes.var(-1, ddof=1)
        return cls(changes.shape[-1], between, 0 * between, (), 0 * between)

    @classmethod
    def over_seeds_and_tasks(cls, changes: Sequence[Values]) -> Self:
        """Measure a mean over environments. Each has an array of differences, indexed by seed and then by task."""
        seeds, weight = changes[0].shape[-2], 1 / len(changes) ** 2
        degrees = [max(env.shape[-1] - 1, 1) for env in changes]
        spread, noise, unseen = weight * np.stack([_task_variances(env) for env in changes], 1)
        between = np.mean([env.mean(-1) for env in changes], 0).var(-1, ddof=min(seeds - 1, 1))
        # The noise of episodes is in the spread of tasks and in that of seeds. It must be counted only once.
        of_tasks = np.maximum(spread.sum(0) - noise.sum(0) / seeds, 0) + unseen.sum(0)
        shares = (spread + unseen) / (spread + unseen).sum(0)
        errors = 2 * (spread**2 + (noise / seeds) ** 2 / max(seeds - 1, 1))
        task_error = np.sqrt(sum(error / own for error, own in zip(errors, degrees, strict=True)))
        return cls(seeds, between, noise.sum(0), list(zip(of_tasks * shares, degrees, strict=True)), task_error)

    def half_width(self, level: float = LEVEL) -> Values:
        """Return half the width of the mean difference's confidence interval."""
        from scipy.stats import chi2

        if not (degrees := self.seeds - 1):
            return margin(self.task_parts, level)
        # A few seeds can agree by luck far more closely than the noise of their episodes, or even exactly.
        least = self.episodes * chi2.ppf(_LUCKIEST, degrees) / degrees
        return margin([(np.maximum(self.between_seeds, least) / self.seeds, degrees), *self.task_parts], level)


def _task_variances(changes: Values) -> Values:
    """Return three variances of one environment's mean: over tasks, from one seed's episodes, and for unseen tasks."""
    seeds, tasks = changes.shape[-2:]
    by_task, degrees = changes.mean(-2), max(tasks - 1, 1)
    residuals = changes - by_task[..., None, :]
    noise = residuals.var(-1).sum(-1) / max(seeds - 1, 1) / degrees
    # Tasks that all agree have no spread, and yet the next might differ. So it is as if one more task had gone each
    # way, with a weight that fades as tasks are seen to differ.
    differing = (~np.isclose(by_task, np.median(by_task, -1, keepdims=True))).sum(-1)
    return np.array([by_task.var(-1) / degrees, noise, 2 / (1 + differing) / tasks**2])


def margin(parts: Parts, level: float) -> Values:
    """Return half the width of Cochran and Cox's interval, which weighs each part's Student's t by its variance."""
    from scipy.stats import t

    # With three seeds, Welch's interval gives too many false alarms, and Banerjee's too few.
    weighted = sum(part * t.ppf((1 + level) / 2, degrees) for part, degrees in parts)
    total = sum(part for part, _ in parts)
    return np.asarray(weighted / np.sqrt(np.maximum(total, np.finfo(float).tiny)))
