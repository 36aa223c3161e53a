"""TRIAGE: a judge gives each action a role, and each role has a fixed credit."""

from collections.abc import Sequence
from typing import Literal

from ratchet.episodes import Episode
from ratchet.judges.roles import ROLES
from ratchet.methods.credit.turn_credit import JudgedSettings, TurnCredit
from ratchet.training.stage import Kind, Stage, Step


class TriageSettings(JudgedSettings):
    kind: Literal["triage"] = "triage"
    decisive: float = 1.0
    """The credit for checkable progress."""
    exploration: float = 0.5
    """The credit for revealing something relevant."""
    no_progress: float = -0.1
    """The credit for a harmless action that adds nothing."""
    regression: float = -0.5
    """The credit for damage, or for repeating to no purpose."""

    def build(self) -> Kind:
        return Triage(self)


class Triage(TurnCredit):
    settings: TriageSettings

    def credits(self, stage: Stage, step: Step, episodes: Sequence[Episode]) -> list[float | None]:
        roles = step.roles = self.settings.judge.build(stage.cache, stage.say).roles(stage.env, episodes)
        step.metrics |= {f"roles/{role}": roles.count(role) / len(roles) for role in ROLES}
        return [getattr(self.settings, role) if role else None for role in roles]
