"""The files of a stage's result, and the agent that they make up."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, TypeAdapter

from ratchet.files import read_records, up_to, write_jsonl
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.skills.formats import read_bank
from ratchet.store import RESULT_FILE
from ratchet.training.memory import MEMORY_FILE, Memory, read_memory
from ratchet.training.metrics import Metrics
from ratchet.versions import VERSIONS, refuse_newer

MODEL, HISTORY, LIFECYCLE = "model", "history.jsonl", "lifecycle.jsonl"


@dataclass(frozen=True)
class Snapshot:
    """The agent between two stages."""

    model: str
    """A Hugging Face name or folder."""
    bank: Path | None = None
    memory: Path | None = None

    @classmethod
    def of(cls, result: Path) -> Self:
        """From the result of the base or a stage, or from a copy of it anywhere."""
        refuse_newer([result / RESULT_FILE])
        bank, memory = (result / name if (result / name).is_file() else None for name in (BANK_FILE, MEMORY_FILE))
        return cls(str(result / MODEL), bank, memory)

    def read_bank(self) -> Bank:
        return read_bank(self.bank) if self.bank else Bank()

    def read_memory(self) -> Memory:
        return read_memory(self.memory) if self.memory else Memory()


class _HistoryLine(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, float]

    version: Annotated[int, up_to(VERSIONS[HISTORY])] = 1


def write_history(stage_result: Path, history: Iterable[Metrics]) -> None:
    write_jsonl(stage_result / HISTORY, ({"version": VERSIONS[HISTORY], **metrics} for metrics in history))


def read_history(stage_result: Path) -> list[Metrics]:
    lines = read_records(stage_result / HISTORY, TypeAdapter(_HistoryLine))
    return [line.model_dump(exclude={"version"}) for line in lines]
