"""Finds the kinds with which a refused stage could run. They are only ever offered, and never taken."""

from contextlib import suppress
from itertools import combinations

from pydantic import ValidationError

from ratchet.config.layers import Layer, overlay
from ratchet.config.schema import StageSettings
from ratchet.methods.settings import AXES, MethodAxes

# A kind that does something comes before an empty one, so that an axis is turned off only where it must be.
_CANDIDATES = [
    (axis, kind)
    for axis in ("backbone", "credit", "skills")
    for kind, _ in sorted(AXES[axis].kinds.items(), key=lambda named: named[1].is_empty)
]


def nearest_method(stage: Layer) -> dict[str, str]:
    """Return the fewest axes to change, each with a kind that fits. The supervision is left as it was asked for."""
    with suppress(ValidationError):
        # A slip in an axis's own keys is no conflict, and would vanish with its kind.
        MethodAxes.model_validate(stage["method"])
        for changes in (dict(some) for count in (1, 2, 3) for some in combinations(_CANDIDATES, count)):
            with suppress(ValidationError):
                kinds = {axis: {"kind": kind} for axis, kind in changes.items()}
                StageSettings.model_validate(overlay(stage, {"method": kinds}))
                return changes
    return {}
