"""What the probes of general ability say of a run: each one's value in every row, and which have fallen."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from ratchet.probes.base import ProbeSettings
from ratchet.probes.readings import Measure, ProbeReading
from ratchet.results.promotion import has_fallen


class ProbeColumn(BaseModel):
    name: str
    measure: Measure
    items: int
    tolerance: float
    """How much worse than the base model's value an agent's value may be."""
    values: list[float]
    """The base model's value, followed by the value after each stage."""

    @property
    def unit(self) -> str:
        return "loss, nats a token" if self.measure == "loss" else "accuracy, %"

    def has_fallen(self, row: int) -> bool:
        sign = -1 if self.measure == "loss" else 1
        return has_fallen(sign * self.values[0], sign * self.values[row], self.tolerance)

    def text(self, row: int) -> str:
        return in_unit(self.values[row], self.measure)

    def change_text(self, row: int) -> str:
        return in_unit(self.values[row] - self.values[0], self.measure, "+")

    @property
    def tolerance_text(self) -> str:
        return f"{in_unit(self.tolerance, self.measure)} {'nats' if self.measure == 'loss' else 'points'}"

    def finding(self, row: int) -> str:
        """Describe, as a clause, how the value changed from the base model to this row."""
        side = "past" if self.has_fallen(row) else "within"
        change = f"from {self.text(0)} to {self.text(row)}"
        return f"{self.measure} on {self.name} went {change}, {side} the tolerance of {self.tolerance_text}"


def in_unit(value: float, measure: Measure, sign: str = "") -> str:
    return f"{value:{sign}z.2f}" if measure == "loss" else f"{100 * value:{sign}z.1f}"


def probe_columns(probes: Sequence[ProbeSettings], rows: Sequence[Mapping[str, ProbeReading]]) -> list[ProbeColumn]:
    """Build a column for each probe from `rows`, which holds the base model's readings and then each stage's."""
    return [
        ProbeColumn(
            name=probe.title,
            measure=probe.measure,
            items=len(rows[0][probe.title].items),
            tolerance=probe.allowed_change(rows[0][probe.title].value),
            values=[row[probe.title].value for row in rows],
        )
        for probe in (probes if rows else ())
    ]


def fallen(columns: Sequence[ProbeColumn]) -> list[str]:
    return [column.finding(-1) for column in columns if column.has_fallen(-1)]


def fallen_envs(base: Mapping[str, float], now: Mapping[str, float], tolerance: float) -> list[str]:
    """Describe, as a clause each, the probe environments whose success fell by more than the tolerance."""
    return [
        f"success on {env} went from {100 * base[env]:.1f} to {100 * now[env]:.1f}, past the tolerance of "
        f"{100 * tolerance:.1f} points"
        for env in base
        if has_fallen(base[env], now[env], tolerance)
    ]
