"""skills.json: the skills of every environment so far, each with where it came from and what was decided about it."""

from collections.abc import Iterable
from itertools import count
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, StringConstraints

from ratchet.common.settings import Settings
from ratchet.storage.files import up_to
from ratchet.storage.versions import VERSIONS

FORMAT_VERSION = VERSIONS["skills.json"]
BANK_FILE = "skills.json"
GENERAL = "general"
"""The type of the skills that every task is shown."""
ANY = "any"
"""The type of those that compete for a place on tasks of every type."""

Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Operation = Literal["retain", "hold", "retire", "expand"]


class RetrievalSettings(Settings):
    embedder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """A Hugging Face name or folder."""
    top_k: NonNegativeInt = 3
    """The most skills that a task is shown, apart from the general ones."""
    top_untyped: NonNegativeInt = 1
    """How many of those may be of the type `any`. They get the places that the task's own type leaves."""
    min_cosine: float = Field(default=0.05, ge=-1, le=1)
    """With the task's text. Each embedder needs its own: MiniLM puts a published skill as low as 0.07 from its task."""
    min_cosine_untyped: float = Field(default=0.25, ge=-1, le=1)
    """For skills of the type `any`, which nothing else ties to a task."""


class Measurement(BaseModel):
    """Pairs of episodes with the same task and seed, one with the skill and one without."""

    pairs: PositiveInt
    wins: NonNegativeInt
    """With the skill."""
    helped: NonNegativeInt
    """Pairs in which only the episode with the skill won."""
    harmed: NonNegativeInt

    @property
    def success(self) -> float:
        return self.wins / self.pairs

    @property
    def difference(self) -> float:
        return (self.helped - self.harmed) / self.pairs


class Decision(BaseModel):
    """A line of lifecycle.jsonl."""

    version: Annotated[int, up_to(VERSIONS["lifecycle.jsonl"])] = VERSIONS["lifecycle.jsonl"]
    stage: str
    step: int
    """How many steps of the stage had been taken."""
    skill: str
    op: Operation
    reason: str
    measurement: Measurement | None = None
    contribution: float | None = None
    """The moving average of the measured differences."""
    exposure: int = 0
    revived: bool = False
    """A `retain` of a skill that had been retired."""


class Provenance(BaseModel):
    source: str
    """The file that the skill was read from, or the writer that wrote it."""
    stage: str | None = None
    step: int | None = None
    tasks: tuple[str, ...] = ()
    """The training tasks whose episodes the writer read."""
    weak_skill: str | None = None
    """The skill whose failures called for this one."""
    corrupted_from: str | None = None
    """The skill whose advice took the place of this one's."""


class Skill(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: Line
    env: Line
    type: Line
    title: Line
    principle: Line
    when_to_apply: Line
    brief: Line | None = None
    """The advice in the few words that the pocket model can read."""
    active: bool = True
    provenance: Provenance
    exposure: NonNegativeInt = 0
    """How many validation tasks have been shown the skill, summed over audits."""
    history: list[Decision] = Field(default_factory=list)
    outdated: NonNegativeInt = 0
    """How many of its first measurements were taken before the bank changed in a way that bears on it."""

    @property
    def text(self) -> str:
        return " ".join(f"{self.title}: {self.principle} When: {self.when_to_apply}".split())

    @property
    def measurements(self) -> list[Measurement]:
        return [decision.measurement for decision in self.history if decision.measurement]

    @property
    def current_measurements(self) -> list[Measurement]:
        return self.measurements[self.outdated :]

    @property
    def contribution(self) -> float | None:
        return next((one.contribution for one in reversed(self.history) if one.contribution is not None), None)

    def outdate(self) -> None:
        self.outdated = len(self.measurements)

    def line(self, brief: bool) -> str:
        """As a prompt shows it. It is one line, so that it cannot pass for another part of the prompt."""
        return " ".join((self.brief or self.title.lower()).split()) if brief else self.text


class Bank(BaseModel):
    version: int = FORMAT_VERSION
    retrieval: dict[str, RetrievalSettings] = Field(default_factory=dict)
    """For each environment that has been trained with skills, so that an evaluation shows them as training did."""
    skills: list[Skill] = Field(default_factory=list)

    def of(self, env: str) -> list[Skill]:
        return [skill for skill in self.skills if skill.env == env]

    def active(self, env: str) -> list[Skill]:
        return [skill for skill in self.of(env) if skill.active]

    def add(self, skill: Skill) -> None:
        self.add_all([skill])

    def add_all(self, skills: Iterable[Skill]) -> None:
        """Ids are unique across environments, and published banks all number theirs alike."""
        taken = {other.id for other in self.skills}
        for skill in skills:
            skill.id = unused_name(skill.id, taken) if skill.id in taken else skill.id
            taken.add(skill.id)
            self.skills.append(skill)


def unused_name(wanted: str, names: Iterable[str]) -> str:
    taken = set(names)
    return wanted if wanted not in taken else next(f"{wanted}-{n}" for n in count(2) if f"{wanted}-{n}" not in taken)
