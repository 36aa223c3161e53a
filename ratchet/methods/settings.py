"""A method is one kind on each of five axes. This is the one list of Ratchet's own kinds."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from ratchet.common.settings import Settings
from ratchet.methods.axis import Axis
from ratchet.methods.backbone.cispo import CispoSettings
from ratchet.methods.backbone.dapo import DapoSettings
from ratchet.methods.backbone.gigpo import GigpoSettings
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.methods.backbone.gspo import GspoSettings
from ratchet.methods.credit.scalar import ScalarSettings
from ratchet.methods.credit.triage import TriageSettings
from ratchet.methods.credit.value import ValueSettings
from ratchet.methods.kind_settings import EmptySettings, KindSettings, Needs
from ratchet.methods.retention.adapters import AdaptersSettings
from ratchet.methods.retention.distil import DistilSettings
from ratchet.methods.retention.ewc import EwcSettings
from ratchet.methods.retention.guard import GuardSettings
from ratchet.methods.retention.live import LiveSettings
from ratchet.methods.retention.merge import MergeSettings
from ratchet.methods.retention.replay import ReplaySettings
from ratchet.methods.skills.accumulate import AccumulateSettings
from ratchet.methods.skills.slim import SlimSettings
from ratchet.methods.skills.static import BankSettings, StaticSettings
from ratchet.methods.skills.withdraw import WithdrawSettings
from ratchet.methods.supervision.iterative_sft import IterativeSftSettings
from ratchet.methods.supervision.joint import JointSettings
from ratchet.methods.supervision.luffy import LuffySettings
from ratchet.methods.supervision.sft import SftSettings
from ratchet.methods.supervision.sft_then_rl import SftThenRlSettings
from ratchet.methods.supervision.tsrl import TsrlSettings
from ratchet.skills.library import Library
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind


class NoneSettings(EmptySettings):
    kind: Literal["none"] = "none"


class OutcomeSettings(EmptySettings):
    """Every turn keeps the backbone's advantage."""

    kind: Literal["outcome"] = "outcome"


_IMITATING = (TsrlSettings, SftSettings, SftThenRlSettings, JointSettings, IterativeSftSettings, LuffySettings)
_PROTECTING = (LiveSettings, DistilSettings, AdaptersSettings, GuardSettings, ReplaySettings)
_AXES = (
    Axis("backbone", GrpoSettings, DapoSettings, GigpoSettings, GspoSettings, CispoSettings, NoneSettings),
    Axis("supervision", NoneSettings, *_IMITATING),
    Axis("credit", OutcomeSettings, TriageSettings, ScalarSettings, ValueSettings),
    Axis("skills", NoneSettings, StaticSettings, SlimSettings, AccumulateSettings, WithdrawSettings),
    Axis("retention", NoneSettings, *_PROTECTING, MergeSettings, EwcSettings),
)
AXES = {axis.name: axis for axis in _AXES}
KINDS_WITHOUT_REWARD = {"backbone": "none", "supervision": "sft", "credit": "outcome", "skills": "none"}
"""The kinds of a stage on recorded conversations, unless the stage names others itself."""


class MethodAxes(Settings):
    """A run's `method` need not make sense by itself, since its stages may override parts of it."""

    backbone: Annotated[KindSettings, AXES["backbone"]] = GrpoSettings()
    """How episodes are played, how their rewards become advantages, and how the update is clipped."""
    supervision: Annotated[KindSettings, AXES["supervision"]] = TsrlSettings()
    """Which expert turns are trained on, and at what weight."""
    credit: Annotated[KindSettings, AXES["credit"]] = OutcomeSettings()
    """How each turn's advantage is corrected."""
    skills: Annotated[KindSettings, AXES["skills"]] = NoneSettings()
    """Which skills the prompt carries, and how the bank of skills changes."""
    retention: Annotated[KindSettings, AXES["retention"]] = NoneSettings()
    """What protects earlier stages and the base model."""


class MethodSettings(MethodAxes):
    """One stage's method, whose kinds are known to go together."""

    @model_validator(mode="after")
    def _means_something(self) -> Self:
        if self.backbone.is_empty and not self.supervision.trains_alone:
            alone = " or ".join(name for name, one in AXES["supervision"].kinds.items() if one.trains_alone)
            raise ValueError(f"with no backbone, supervision must be {alone}, not {self.supervision.kind}")
        if self.backbone.is_empty and not self.credit.is_empty:
            raise ValueError(f"{self.credit.kind} corrects a backbone's advantages, and there is no backbone")
        if problem := next(filter(None, (kind.method_conflict(dict(self)) for kind in self.kinds)), None):
            raise ValueError(problem)
        if not self.supervision.plays_episodes and (idle := [one.kind for one in self.kinds if one.needs().episodes]):
            raise ValueError(f"{idle[0]} learns from episodes, and {self.supervision.kind} plays no episodes")
        return self

    @property
    def kinds(self) -> list[KindSettings]:
        return [kind for _, kind in self]

    @property
    def needs(self) -> Needs:
        """What any of the kinds needs."""
        merged = {key: need for kind in self.kinds for key, need in vars(kind.needs()).items() if need}
        return Needs(**merged)

    @property
    def may_use_reference(self) -> bool:
        """Whether a loss may ask for the KL reference. A kind from outside can do so without a setting called `kl`."""
        return any(getattr(kind, "kl", 0) or type(kind) not in AXES[axis].kinds.values() for axis, kind in self)

    @property
    def bank(self) -> BankSettings | None:
        return self.skills if isinstance(self.skills, BankSettings) else None

    def why_length_matters(self, train: TrainSettings) -> str:
        """Name what ties the whole stage to its number of steps, if anything does."""
        is_constant = train.schedule == "constant"
        return self.needs.fixed_length if is_constant else f"the {train.schedule} schedule of its learning rate"

    def lasting_steps(self, train: TrainSettings) -> int:
        """Count the first steps of the stage that every longer stage shares."""
        return 0 if self.why_length_matters(train) else min(kind.lasting_steps(train.steps) for kind in self.kinds)

    def build(self, library: Library | None = None) -> list[Kind]:
        """A kind with a bank needs `library`, and makes its changes there."""
        bank = self.bank
        return [bank.build_with(library) if bank and library and kind is bank else kind.build() for kind in self.kinds]
