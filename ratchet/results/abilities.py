"""What the probes of general ability say of a run: each one's value in every row, and which have fallen."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from pydantic import BaseModel

from ratchet.probes.base import ProbeSettings
from ratchet.probes.readings import Measure, ProbeReading
from ratchet.results.falls import Scores, has_fallen, item_scores
from ratchet.training.paired import paired_change


class ProbeColumn(BaseModel):
    name: str
    measure: Measure
    items: int
    tolerance: float
    """How much worse than the base model's value an agent's value may be."""
    values: list[float]
    """The base model's value, followed by the value after each stage."""
    margins: list[float] = []
    """For each value, half the width of the 95% interval of its change from the base, paired by item. It is empty if
    the probe has a single item, or if an earlier release wrote it, and the tolerance then decides alone."""

    @property
    def unit(self) -> str:
        return "loss, nats a token" if self.measure == "loss" else "accuracy, %"

    def is_past_tolerance(self, row: int) -> bool:
        return self._is_worse(row, self.tolerance)

    def has_fallen(self, row: int) -> bool:
        return self.is_past_tolerance(row) and self._is_worse(row, self.margins[row] if self.margins else 0)

    def _is_worse(self, row: int, by: float) -> bool:
        sign = -1 if self.measure == "loss" else 1
        return has_fallen(sign * self.values[0], sign * self.values[row], by)

    def text(self, row: int) -> str:
        return in_unit(self.values[row], self.measure)

    def change_text(self, row: int) -> str:
        return in_unit(self.values[row] - self.values[0], self.measure, "+")

    def margin_text(self, row: int) -> str:
        return f" ± {in_unit(self.margins[row], self.measure)}" if self.margins else ""

    @property
    def tolerance_text(self) -> str:
        return f"{in_unit(self.tolerance, self.measure)} {unit_of(self.measure)}"

    def finding(self, row: int) -> str:
        """Describe, as a clause, how the value changed from the base model to this row."""
        side = "past" if self.is_past_tolerance(row) else "within"
        change = f"from {self.text(0)} to {self.text(row)}"
        clause = f"{self.measure} on {self.name} went {change}, {side} the tolerance of {self.tolerance_text}"
        if self.margins and self.is_past_tolerance(row):
            return f"{clause} {'and beyond' if self.has_fallen(row) else 'but within'} noise of{self.margin_text(row)}"
        return clause


def in_unit(value: float, measure: Measure, sign: str = "") -> str:
    return f"{value:{sign}z.2f}" if measure == "loss" else f"{100 * value:{sign}z.1f}"


def unit_of(measure: Measure) -> str:
    return "nats" if measure == "loss" else "points"


def probe_columns(probes: Sequence[ProbeSettings], rows: Sequence[Mapping[str, ProbeReading]]) -> list[ProbeColumn]:
    """Build a column for each probe from `rows`, which holds the base model's readings and then each stage's."""
    return [
        ProbeColumn(
            name=probe.title,
            measure=probe.measure,
            items=len(rows[0][probe.title].items),
            tolerance=probe.allowed_change(rows[0][probe.title].value),
            values=[row[probe.title].value for row in rows],
            margins=_margins([row[probe.title] for row in rows]),
        )
        for probe in (probes if rows else ())
    ]


def _margins(readings: Sequence[ProbeReading]) -> list[float]:
    margins = [paired_change(item_scores(readings[0]), item_scores(reading)).margin for reading in readings]
    return margins if all(map(math.isfinite, margins)) else []


def fallen(columns: Sequence[ProbeColumn]) -> list[str]:
    return [column.finding(-1) for column in columns if column.has_fallen(-1)]


def fallen_envs(base: Mapping[str, Scores], now: Mapping[str, Scores], tolerance: float) -> list[str]:
    """Describe, as a clause each, the probe environments whose success fell by more than the tolerance and noise."""
    changes = {env: paired_change(base[env], now[env]) for env in base}
    return [
        f"success on {env} fell by {-100 * change.mean:.1f} ± {100 * change.margin:.1f} points from the base's "
        f"{100 * fmean(base[env].values()):.1f}, past the tolerance of {100 * tolerance:.1f}"
        for env, change in changes.items()
        if change.is_fall() and has_fallen(0, change.mean, tolerance)
    ]
