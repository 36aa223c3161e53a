"""The files of a stage's result, and the agent that they make up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.skills.formats import read_bank
from ratchet.storage.store import RESULT_FILE
from ratchet.storage.versions import refuse_newer
from ratchet.training.memory import MEMORY_FILE, Memory, read_memory

MODEL, LIFECYCLE = "model", "lifecycle.jsonl"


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
