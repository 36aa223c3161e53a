"""CISPO: the ratio is clipped as a constant weight, so a token whose probability has moved far keeps its gradient."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from ratchet.methods.backbone.grpo import GroupSettings, Grpo
from ratchet.training.samples import ClippedWeight
from ratchet.training.stage import Kind


class CispoSettings(GroupSettings):
    kind: Literal["cispo"] = "cispo"
    clip_high: float = Field(default=5.0, ge=1)
    """The largest probability ratio by which a token's gradient is weighted."""
    kl: NonNegativeFloat = 0.0

    def build(self) -> Kind:
        return Grpo(self)

    def policy_loss(self) -> ClippedWeight:
        return ClippedWeight(self.clip_high)
