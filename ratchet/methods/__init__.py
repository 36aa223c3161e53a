"""The kinds on the five axes of a method, and the names that you need to write your own."""

from ratchet.common.seeds import derive_seed, shuffled
from ratchet.episodes import Episode, Group, Turn
from ratchet.llm.client import LlmClient
from ratchet.llm.settings import LlmSettings
from ratchet.methods.backbone.grpo import ClippedSettings, Grpo
from ratchet.methods.credit import CreditSettings, TurnCredit
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.methods.skills.static import BankSettings, StaticSkills
from ratchet.methods.supervision.sft import imitate
from ratchet.skills.library import Library, StagePosition
from ratchet.training.samples import ClippedRatio, CrossEntropy, Entropy, ReferenceKL, Row, Sample, Term, rows_of
from ratchet.training.stage import Kind, Stage, Step

__all__ = [
    "BankSettings",
    "ClippedRatio",
    "ClippedSettings",
    "CreditSettings",
    "CrossEntropy",
    "Entropy",
    "Episode",
    "Group",
    "Grpo",
    "Kind",
    "KindSettings",
    "Library",
    "LlmClient",
    "LlmSettings",
    "Needs",
    "ReferenceKL",
    "Row",
    "Sample",
    "Stage",
    "StagePosition",
    "StaticSkills",
    "Step",
    "Term",
    "Turn",
    "TurnCredit",
    "derive_seed",
    "imitate",
    "rows_of",
    "shuffled",
]
