"""Whether a stage's agent takes the alias `champion`."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str


def has_fallen(before: float, now: float, tolerance: float) -> bool:
    # Rounded, so that a fall of exactly the tolerance is within it.
    return round(before - now, 9) > tolerance


def judge(
    new_env: str, candidate: Mapping[str, float], rival: Mapping[str, float], rival_name: str, tolerance: float
) -> Verdict:
    """From each one's validation success on the new environment and on every earlier one."""

    def change(env: str) -> str:
        return f"{100 * rival[env]:.1f} → {100 * candidate[env]:.1f}"

    improved, earlier = candidate[new_env] > rival[new_env], [env for env in candidate if env != new_env]
    fallen = [env for env in earlier if has_fallen(rival[env], candidate[env], tolerance)]
    findings = [f"{new_env} {'improved' if improved else 'did not improve'} ({change(new_env)})"] + [
        f"{env} {'fell past' if env in fallen else 'stayed within'} {100 * tolerance:g} points ({change(env)})"
        for env in earlier
    ]
    return Verdict(improved and not fallen, f"On validation, against {rival_name}: {'; '.join(findings)}.")
