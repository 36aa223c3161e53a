"""Whether a stage's agent takes the alias `champion`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str

    def unless_lost(self, lost_abilities: Sequence[str]) -> "Verdict":
        """Refuse promotion if the agent has lost general ability, however much it gained on its tasks."""
        if not lost_abilities:
            return self
        return Verdict(False, f"It has lost general ability: {'; '.join(lost_abilities)}. {self.reason}")


def has_fallen(before: float, now: float, tolerance: float) -> bool:
    # Rounded, so that a fall of exactly the tolerance is within it.
    return round(before - now, 9) > tolerance


def promotion_verdict(
    new_envs: Sequence[str],
    candidate: Mapping[str, float],
    rival: Mapping[str, float],
    rival_name: str,
    tolerance: float,
) -> Verdict:
    """Promote the candidate if it beats the rival on every new environment, and holds up on every earlier one."""

    def change(env: str) -> str:
        return f"{100 * rival[env]:.1f} → {100 * candidate[env]:.1f}"

    improved = {env: candidate[env] > rival[env] for env in new_envs}
    earlier = [env for env in candidate if env not in new_envs]
    fallen = [env for env in earlier if has_fallen(rival[env], candidate[env], tolerance)]
    findings = [f"{env} {'improved' if improved[env] else 'did not improve'} ({change(env)})" for env in new_envs] + [
        f"{env} {'fell past' if env in fallen else 'did not fall past'} {100 * tolerance:g} points ({change(env)})"
        for env in earlier
    ]
    return Verdict(
        all(improved.values()) and not fallen, f"On validation, against {rival_name}: {'; '.join(findings)}."
    )
