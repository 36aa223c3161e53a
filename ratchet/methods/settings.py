"""A method is one kind on each of five axes. To add a kind, add its settings class to its axis here."""

from typing import Annotated, Literal

from pydantic import Field

from ratchet.methods.accumulate import AccumulateSettings
from ratchet.methods.grpo import GrpoSettings
from ratchet.methods.slim import SlimSettings
from ratchet.methods.static_skills import StaticSettings
from ratchet.methods.tsrl import TsrlSettings
from ratchet.methods.withdraw import WithdrawSettings
from ratchet.settings import Settings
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


class MethodSettings(Settings):
    backbone: GrpoSettings = GrpoSettings()
    supervision: Annotated[NoneSettings | TsrlSettings, Field(discriminator="kind")] = TsrlSettings()
    credit: OutcomeSettings = OutcomeSettings()
    skills: Annotated[
        NoneSettings | StaticSettings | SlimSettings | AccumulateSettings | WithdrawSettings,
        Field(discriminator="kind"),
    ] = NoneSettings()
    retention: NoneSettings = NoneSettings()

    @property
    def uses_demonstrations(self) -> bool:
        return self.supervision.kind != "none"

    def build(self, library: Library | None = None) -> list[Kind]:
        """A kind with a bank needs `library`, and makes its changes there."""
        if isinstance(self.skills, NoneSettings):
            skills = self.skills.build()
        else:
            assert library
            skills = self.skills.build(library)
        return [self.backbone.build(), self.supervision.build(), self.credit.build(), skills, self.retention.build()]
