"""A method is one kind on each of five axes. To add a kind, add its settings class to its axis here."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from ratchet.common.settings import Settings
from ratchet.methods.backbone.dapo import DapoSettings
from ratchet.methods.backbone.gigpo import GigpoSettings
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.methods.combinations import conflict
from ratchet.methods.credit.scalar import ScalarSettings
from ratchet.methods.credit.triage import TriageSettings
from ratchet.methods.credit.value import ValueSettings
from ratchet.methods.retention.anchor import AnchorSettings
from ratchet.methods.retention.guard import GuardSettings
from ratchet.methods.retention.replay import ReplaySettings
from ratchet.methods.skills.accumulate import AccumulateSettings
from ratchet.methods.skills.slim import SlimSettings
from ratchet.methods.skills.static import StaticSettings
from ratchet.methods.skills.withdraw import WithdrawSettings
from ratchet.methods.supervision.iterative_sft import IterativeSftSettings
from ratchet.methods.supervision.joint import JointSettings
from ratchet.methods.supervision.luffy import LuffySettings
from ratchet.methods.supervision.sft import SftSettings
from ratchet.methods.supervision.sft_then_rl import SftThenRlSettings
from ratchet.methods.supervision.tsrl import TsrlSettings
from ratchet.skills.library import Library
from ratchet.training.stage import Kind


class NoneSettings(Settings):
    kind: Literal["none"] = "none"

    def build(self) -> Kind:
        return Kind()


class OutcomeSettings(Settings):
    """Every turn keeps the backbone's advantage."""

    kind: Literal["outcome"] = "outcome"

    def build(self) -> Kind:
        return Kind()


_BY_KIND = Field(discriminator="kind")


class MethodAxes(Settings):
    """A run's `method` need not make sense by itself, since its stages may override parts of it."""

    backbone: Annotated[GrpoSettings | DapoSettings | GigpoSettings | NoneSettings, _BY_KIND] = GrpoSettings()
    """Advantages from outcomes, and clipping."""
    supervision: Annotated[
        NoneSettings
        | TsrlSettings
        | SftSettings
        | SftThenRlSettings
        | JointSettings
        | IterativeSftSettings
        | LuffySettings,
        _BY_KIND,
    ] = TsrlSettings()
    """Which expert turns are trained on, at what weight."""
    credit: Annotated[OutcomeSettings | TriageSettings | ScalarSettings | ValueSettings, _BY_KIND] = OutcomeSettings()
    """The correction to each turn's advantage."""
    skills: Annotated[
        NoneSettings | StaticSettings | SlimSettings | AccumulateSettings | WithdrawSettings, _BY_KIND
    ] = NoneSettings()
    """What the prompt carries, and how the bank changes."""
    retention: Annotated[NoneSettings | GuardSettings | ReplaySettings, _BY_KIND] = NoneSettings()
    """What protects earlier stages and the base model."""

    @classmethod
    def kinds(cls, axis: str) -> dict[str, type[Settings]]:
        return {one.model_fields["kind"].default: one for one in get_args(cls.model_fields[axis].annotation)}


class MethodSettings(MethodAxes):
    @model_validator(mode="after")
    def _means_something(self) -> Self:
        if problem := conflict(self.backbone.kind, self.supervision.kind, self.credit.kind, self.skills.kind):
            raise ValueError(problem)
        return self

    @property
    def uses_demonstrations(self) -> bool:
        if isinstance(self.supervision, TsrlSettings):
            return self.supervision.source == "buffer"
        return self.supervision.kind not in ("none", "iterative_sft")

    @property
    def anchor(self) -> AnchorSettings | None:
        return None if isinstance(self.retention, NoneSettings) else self.retention.anchor

    def build(self, library: Library | None = None) -> list[Kind]:
        """A kind with a bank needs `library`, and makes its changes there."""
        if isinstance(self.skills, NoneSettings):
            skills = self.skills.build()
        else:
            assert library
            skills = self.skills.build(library)
        return [self.backbone.build(), self.supervision.build(), self.credit.build(), skills, self.retention.build()]
