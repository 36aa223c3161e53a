"""An agent between two stages: its weights, its bank of skills, and its memory of earlier environments."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ratchet.results.run_folder import MODEL
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.skills.formats import read_bank
from ratchet.storage.files import content_digest, read_model
from ratchet.storage.store import RESULT_FILE
from ratchet.storage.versions import refuse_newer
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.memory import MEMORY_FILE, Memory


@dataclass(frozen=True)
class Snapshot:
    model: str
    """A Hugging Face name or folder."""
    bank: Path | None = None
    memory: Path | None = None

    @classmethod
    def of(cls, result: Path) -> Self:
        """Read the result of the base or of a stage, or a copy of it anywhere."""
        refuse_newer([result / RESULT_FILE])
        bank, memory = (result / name if (result / name).is_file() else None for name in (BANK_FILE, MEMORY_FILE))
        return cls(str(result / MODEL), bank, memory)

    def identity(self, runtime: Runtime) -> object:
        return [runtime.model_identity(self.model), self.bank and content_digest(self.bank)]

    def read_bank(self) -> Bank:
        return read_bank(self.bank) if self.bank else Bank()

    def read_memory(self) -> Memory:
        return read_model(self.memory, Memory) if self.memory else Memory()
