"""GSPO: GRPO with one probability ratio for each whole reply, which is the geometric mean of its tokens' ratios."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeFloat

from ratchet.methods.backbone.grpo import GroupSettings, Grpo
from ratchet.training.samples import ReplyRatio, Row
from ratchet.training.stage import Kind


class GspoSettings(GroupSettings):
    kind: Literal["gspo"] = "gspo"
    clip_low: float = Field(default=0.9997, gt=0, le=1)
    """The lower clip of a reply's probability ratio."""
    clip_high: float = Field(default=1.0004, ge=1)
    """The upper clip of a reply's probability ratio."""
    kl: NonNegativeFloat = 0.0

    def build(self) -> Kind:
        return Gspo(self)

    def policy_loss(self) -> ReplyRatio:
        return ReplyRatio(self.clip_low, self.clip_high)


class Gspo(Grpo):
    def token_weights(self, row: Row) -> Sequence[float]:
        """Every reply counts the same, whatever its length."""
        lengths = Counter(row.turns)
        return [1 / lengths[turn] for turn in row.turns]
