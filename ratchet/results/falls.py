"""The scores by task on which promotion and the report look for a fall, and the rule of the tolerance."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from ratchet.probes.readings import ProbeReading
from ratchet.training.evaluation import Outcome

Scores = Mapping[str, float]
"""An agent's mean score on each task or item, by its id. Higher is better."""


def has_fallen(before: float, now: float, tolerance: float) -> bool:
    # Rounded, so that a fall of exactly the tolerance is within it.
    return round(before - now, 9) > tolerance


def task_scores(outcomes: Iterable[Outcome]) -> dict[str, float]:
    wins = defaultdict(list)
    for outcome in outcomes:
        wins[outcome.task].append(outcome.success)
    return {task: fmean(some) for task, some in wins.items()}


def item_scores(reading: ProbeReading) -> dict[str, float]:
    """Score a probe's items so that their mean is its value, in which every token counts alike. A loss is negated."""
    scale = (-1 if reading.measure == "loss" else 1) / fmean(count for _, count in reading.items.values())
    return {item: scale * total for item, (total, _) in reading.items.items()}
