"""The record of each batch that has been taken from an inbox, and of what became of it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ratchet.config.workspace import Workspace
from ratchet.storage.files import read_model, up_to, write_json, write_text

FORMAT_VERSION = 1
RECEIVED = Path("data", "received")
ROWS, DEMONSTRATIONS = "rows.jsonl", "demonstrations.jsonl"
USUAL_LEAST_ROWS = 50
FEWEST_ROWS = 3
"""A batch needs a row for each split."""
_RECORD = "batch.json"
RowKind = Literal["tasks", "demonstrations", "rated conversations"]


class InboxBatch(BaseModel):
    version: Annotated[int, up_to(FORMAT_VERSION)] = FORMAT_VERSION
    name: str
    """It names the batch's folder and its stage, and also its environment unless it has only demonstrations."""
    env: str
    """The environment in whose folder the files arrived."""
    kind: RowKind | None = None
    """What the batch's rows are, or None for a file that was set aside before it became a batch."""
    received: datetime = Field(default_factory=lambda: datetime.now(UTC))
    outcome: Literal["untrained", "promoted", "not promoted", "set aside"] = "untrained"
    reason: str = ""
    run: str | None = None
    attempts: int = 0
    errors: int = 0
    """Number of attempts that ended with an error which may be the batch's own."""
    files: dict[str, str]
    """The path in the inbox of each file, by its mark."""
    has_own_ids: bool = True
    """False if two rows have one id, as when each file counts from 1."""
    rows: list[str] = []
    """The hash of each row, so that no row is taken twice."""
    held_out: list[str] = []
    """The hashes of the held-out prompts, which no later batch may train on."""

    def __str__(self) -> str:
        first, *more = self.files.values() or ["a file that waits"]
        files = f"{first}{f' and {len(more):,} more files' * bool(more)}"
        content = f"{len(self.rows):,} {self.kind} from {files}" if self.rows else files
        return f"{self.name} ({content}): {self.outcome}. {self.reason}".strip()


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.root / RECEIVED

    def batches(self) -> list[InboxBatch]:
        """Return every recorded batch, with the oldest first."""
        found = (read_model(file, InboxBatch) for file in self._root.glob(f"*/{_RECORD}"))
        return sorted(found, key=lambda batch: batch.received)

    def folder(self, name: str) -> Path:
        # The rows may be private, and DVC keeps them. The records and DVC's pointers are for git.
        if not (ignored := self._root / ".gitignore").exists():
            write_text(ignored, "*.jsonl\n")
        return self._root / name

    def save(self, batch: InboxBatch) -> None:
        """A batch exists from its first record on, so that is written after its rows."""
        write_json(self.folder(batch.name) / _RECORD, batch)
