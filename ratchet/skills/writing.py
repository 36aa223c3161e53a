"""What every skill writer is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import BaseModel, Field, StringConstraints

from ratchet.skills.bank import Skill
from ratchet.skills.experience import Attempt

_Short = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
_Long = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=800)]


class SkillDraft(BaseModel):
    title: _Short
    principle: _Long = Field(description="What to do, in one to three sentences.")
    when_to_apply: _Long = Field(description="The tasks that it is for, in words that their goals use.")
    brief: _Short | None = Field(default=None, description="The advice in at most eight plain words.")


@dataclass(frozen=True)
class SkillRequest:
    type: str
    failures: Sequence[Attempt]
    wins: Sequence[Attempt]
    weak_skill: Skill | None
    existing: Sequence[Skill]
    brief: bool = False
    """Whether the skill is for the pocket model."""
    other_wins: Sequence[Attempt] = ()
    """Won episodes of the other task types."""


class NoSkillError(Exception):
    """The writer produced no usable skill this time. Training goes on without one."""


class UnansweredError(NoSkillError):
    """The writer gave no usable answer. If that goes on, it stops the run."""


class Writer(Protocol):
    name: str

    def write(self, request: SkillRequest) -> tuple[SkillDraft, Sequence[Attempt]]:
        """Return a draft of a skill and the episodes that were read for it, or raise NoSkillError."""
