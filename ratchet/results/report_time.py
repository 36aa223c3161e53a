"""The report's account of where the time of each stage's steps went."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from ratchet.results.report_curves import History
from ratchet.training.metrics import TIME_PARTS


@dataclass(frozen=True)
class TimeSplit:
    stage: str
    seconds: dict[str, float]
    """The mean seconds that a step spent on each activity."""

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


def time_splits(histories: Mapping[str, History]) -> list[TimeSplit]:
    """Average the steps that have a split. Those that an earlier version trained have none."""
    splits = []
    for stage, history in histories.items():
        if steps := [step for step in history if step.keys() >= {*TIME_PARTS.values()}]:
            seconds = {part: fmean(step[metric] for step in steps) for part, metric in TIME_PARTS.items()}
            splits.append(TimeSplit(stage, seconds))
    return splits
