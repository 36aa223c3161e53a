"""history.jsonl: the metrics of each step of a stage."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, TypeAdapter

from ratchet.storage.files import read_records, up_to, write_jsonl
from ratchet.storage.versions import VERSIONS
from ratchet.training.metrics import Metrics

HISTORY = "history.jsonl"


class _HistoryLine(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, float]

    version: Annotated[int, up_to(VERSIONS[HISTORY])] = 1


def write_history(stage_result: Path, history: Iterable[Metrics]) -> None:
    write_jsonl(stage_result / HISTORY, ({"version": VERSIONS[HISTORY], **metrics} for metrics in history))


def read_history(stage_result: Path) -> list[Metrics]:
    lines = read_records(stage_result / HISTORY, TypeAdapter(_HistoryLine))
    return [line.model_dump(exclude={"version"}) for line in lines]
