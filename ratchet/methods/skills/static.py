"""Skills that are retrieved and never change. The other kinds on this axis build on it."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from ratchet.envs.base import Task
from ratchet.methods.kind_settings import KindSettings
from ratchet.skills.bank import Bank, Decision, RetrievalSettings
from ratchet.skills.library import Library
from ratchet.training.stage import Kind, Stage, Step


class BankSettings(KindSettings):
    """The base of the kinds that need a bank of skills. They define `build_with` in place of `build`."""

    axis = "skills"

    bank: Path | None = None
    """A file of seed skills in any supported format. By default, the workspace's bank for the environment."""
    start: Literal["seed", "empty", "corrupted"] = "seed"
    """What an environment's bank begins with."""
    corrupted_share: float = Field(default=0.6, ge=0, le=1)
    """The share of the seed skills that `start: corrupted` spoils."""
    retrieval: RetrievalSettings = RetrievalSettings()

    def build(self) -> Kind:
        raise TypeError(f"{self.kind} needs a bank of skills.")

    @abstractmethod
    def build_with(self, library: Library) -> Kind:
        """Make the kind, which keeps its changes to the bank in `library`."""


class StaticSettings(BankSettings):
    kind: Literal["static"] = "static"

    def build_with(self, library: Library) -> Kind:
        return StaticSkills(library)


class StaticSkills(Kind):
    def __init__(self, library: Library) -> None:
        self.library = library

    def skills_for(self, task: Task) -> tuple[str, ...]:
        return self.library.lines_for(task)

    def after_step(self, stage: Stage, step: Step) -> None:
        step.metrics["skills/active"] = len(self.library.bank.active(self.library.env))

    def state(self) -> dict[str, Any]:
        return {
            "bank": self.library.bank.model_dump(mode="json"),
            "decisions": [decision.model_dump(mode="json") for decision in self.library.decisions],
        }

    def restore(self, state: dict[str, Any]) -> None:
        # In place, since the environments of a mixed stage share one bank.
        self.library.bank.skills = Bank.model_validate(state["bank"]).skills
        self.library.decisions = list(map(Decision.model_validate, state["decisions"]))
