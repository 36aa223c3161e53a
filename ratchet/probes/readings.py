"""probes.json: what each probe measured of one agent, item by item."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel

from ratchet.storage.files import read_model, up_to, write_text
from ratchet.storage.versions import VERSIONS

PROBES_FILE = "probes.json"
Measure = Literal["loss", "accuracy"]


class ProbeReading(BaseModel):
    measure: Measure
    """What the probe measures: a loss in nats per token, or an accuracy from 0 to 1."""
    items: dict[str, tuple[float, int]]
    """Maps a hash of each item's content to its summed loss and token count, or to its score and 1."""
    left_out: int = 0
    """Number of the probe's items that were not measured, because retention trains on their text."""

    @property
    def value(self) -> float:
        return sum(total for total, _ in self.items.values()) / sum(count for _, count in self.items.values())

    def metric(self, probe: str) -> str:
        return metric_name(probe, self.measure)


def metric_name(probe: str, measure: Measure) -> str:
    return f"probe/{measure}/{probe}"


class _ProbesFile(BaseModel):
    version: Annotated[int, up_to(VERSIONS[PROBES_FILE])] = VERSIONS[PROBES_FILE]
    probes: dict[str, ProbeReading]


def write_readings(folder: Path, readings: Mapping[str, ProbeReading]) -> None:
    if readings:
        write_text(folder / PROBES_FILE, _ProbesFile(probes=dict(readings)).model_dump_json())
    else:
        (folder / PROBES_FILE).unlink(missing_ok=True)


def read_readings(folder: Path) -> dict[str, ProbeReading]:
    return read_model(folder / PROBES_FILE, _ProbesFile).probes if (folder / PROBES_FILE).is_file() else {}
