"""skills.json: the skills of every environment so far, each with where it came from and what was decided about it."""

from collections.abc import Container, Iterable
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
"""The type of the skills that may be retrieved for a task of any type, by similarity alone."""

Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Operation = Literal["retain", "hold", "retire", "expand"]


class RetrievalSettings(Settings):
    embedder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """The model that embeds tasks and skills for retrieval, as a Hugging Face name or folder."""
    top_k: NonNegativeInt = 3
    """Maximum number of skills retrieved for a task. General skills are always shown, and do not count."""
    top_untyped: NonNegativeInt = 1
    """How many of the `top_k` skills may have the type `any`. Skills of the task's own type are chosen first."""
    min_cosine: float = Field(default=0.05, ge=-1, le=1)
    """Minimum cosine similarity to the task's goal for retrieving a skill of the task's type. The right value depends
    on the embedder: MiniLM gives a published skill as little as 0.07 with its task."""
    min_cosine_untyped: float = Field(default=0.25, ge=-1, le=1)
    """Minimum cosine similarity to the task's goal for retrieving a skill of the type `any`."""


class Estimate(BaseModel):
    """What some episodes say that a skill adds to the success rate."""

    episodes: PositiveInt
    success: float
    """The success rate of the tasks that the skill is for."""
    difference: float
    variance: float
    """The variance of `difference`."""


class Measurement(BaseModel):
    """Pairs of episodes with the same task and seed, one with the skill and one without."""

    pairs: PositiveInt
    wins: NonNegativeInt
    """Number of pairs in which the episode with the skill was won."""
    helped: NonNegativeInt
    """Number of pairs in which only the episode with the skill was won. `harmed` counts the opposite."""
    harmed: NonNegativeInt

    @property
    def success(self) -> float:
        return self.wins / self.pairs

    @property
    def difference(self) -> float:
        return (self.helped - self.harmed) / self.pairs

    @property
    def estimate(self) -> Estimate:
        # Half a pair is added each way, so that ties do not make the variance zero.
        variance = (self.helped + self.harmed + 1 - self.pairs * self.difference**2) / self.pairs**2
        return Estimate(episodes=2 * self.pairs, success=self.success, difference=self.difference, variance=variance)


def pooled(measurement: Measurement | None, in_training: Estimate | None) -> Estimate | None:
    """Combine what one audit has from validation pairs and from training episodes, in proportion to their sizes."""
    if not (measurement and in_training):
        return measurement.estimate if measurement else in_training
    count = measurement.estimate.episodes + in_training.episodes
    shares = [(part.episodes / count, part) for part in (measurement.estimate, in_training)]
    return Estimate(
        episodes=count,
        success=sum(share * part.success for share, part in shares),
        difference=sum(share * part.difference for share, part in shares),
        variance=sum(share**2 * part.variance for share, part in shares),
    )


class Decision(BaseModel):
    """One decision about a skill, which is stored as a line of lifecycle.jsonl."""

    version: Annotated[int, up_to(VERSIONS["lifecycle.jsonl"])] = VERSIONS["lifecycle.jsonl"]
    stage: str
    step: int
    """Number of the stage's steps that had been taken when the decision was made."""
    skill: str
    op: Operation
    reason: str
    measurement: Measurement | None = None
    in_training: Estimate | None = None
    """What withholding the skill from training episodes has shown since the audit before."""
    contribution: float | None = None
    """The moving average of the gain in success that audits have measured for the skill."""
    exposure: int = 0
    revived: bool = False
    """Whether this decision brought back a retired skill. Its `op` is then `retain`."""


class Provenance(BaseModel):
    source: str
    """The file that the skill was read from, or the writer that wrote it."""
    stage: str | None = None
    step: int | None = None
    tasks: tuple[str, ...] = ()
    """The training tasks whose episodes the writer read."""
    weak_skill: str | None = None
    """The id of the skill whose failures led to this one being written."""
    corrupted_from: str | None = None
    """The id of the skill whose advice replaced this one's when the bank was corrupted on purpose."""
    needs_trial: bool = False
    """Whether the skill was written on the terms that it stays only if it is measured to help."""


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
    """How many validation tasks of audits, and training episodes that measured it, have been shown the skill."""
    history: list[Decision] = Field(default_factory=list)
    outdated: NonNegativeInt = 0
    """Number of the skill's earliest audits that no longer count, because the bank has since changed."""

    @property
    def text(self) -> str:
        return " ".join(f"{self.title}: {self.principle} When: {self.when_to_apply}".split())

    @property
    def audits(self) -> list[Decision]:
        """The decisions at which the skill was measured."""
        return [one for one in self.history if one.measurement or one.in_training]

    @property
    def current_estimates(self) -> list[Estimate]:
        return list(filter(None, (pooled(one.measurement, one.in_training) for one in self.audits[self.outdated :])))

    @property
    def current_pairs(self) -> list[Estimate]:
        """The part of the current estimates that comes from validation tasks."""
        return [one.measurement.estimate for one in self.audits[self.outdated :] if one.measurement]

    @property
    def is_unproven(self) -> bool:
        """Whether the skill needs a trial, and has not passed it."""
        operations = {decision.op for decision in self.history}
        return self.provenance.needs_trial and "expand" in operations and "retain" not in operations

    @property
    def contribution(self) -> float | None:
        return next((one.contribution for one in reversed(self.history) if one.contribution is not None), None)

    def outdate(self) -> None:
        self.outdated = len(self.audits)

    def line(self, brief: bool) -> str:
        """Return the skill as a prompt shows it: on one line, so that it cannot pass for another part of the prompt."""
        return " ".join((self.brief or self.title.lower()).split()) if brief else self.text


class Bank(BaseModel):
    version: int = FORMAT_VERSION
    retrieval: dict[str, RetrievalSettings] = Field(default_factory=dict)
    """The retrieval settings that each environment was trained with, so that evaluation can use the same."""
    skills: list[Skill] = Field(default_factory=list)

    def of(self, env: str) -> list[Skill]:
        return [skill for skill in self.skills if skill.env == env]

    def active(self, env: str) -> list[Skill]:
        return [skill for skill in self.of(env) if skill.active]

    def add_all(self, skills: Iterable[Skill]) -> None:
        """Add skills, and rename any whose id is taken: published banks for different environments use the same ids."""
        taken = {other.id for other in self.skills}
        for skill in skills:
            skill.id = unused_name(skill.id, taken)
            taken.add(skill.id)
            self.skills.append(skill)


def unused_name(wanted: str, taken: Container[str]) -> str:
    return wanted if wanted not in taken else next(f"{wanted}-{n}" for n in count(2) if f"{wanted}-{n}" not in taken)
