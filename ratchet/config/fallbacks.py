"""An axis's `otherwise`: the kind that it takes where the method's kinds do not go together."""

from typing import Any

from ratchet.config.layers import FALLBACK, Layer, overlay
from ratchet.config.validation import SettingError
from ratchet.errors import suggestion
from ratchet.methods.combinations import conflict
from ratchet.methods.settings import MethodAxes


def with_fallbacks_settled(method: Any) -> Any:
    """What is not even of a method's shape is left for validation to word."""
    if not isinstance(method, dict):
        return method
    axes: Layer = {axis: method[axis] if isinstance(method[axis], dict) else {} for axis in MethodAxes.model_fields}
    clash = conflict(*(str(axes[axis].get("kind")) for axis in ("backbone", "supervision", "credit", "skills")))
    return method | {axis: _settled(axis, own, bool(clash)) for axis, own in axes.items() if FALLBACK in own}


def _settled(axis: str, written: Layer, gives_way: bool) -> Layer:
    fallback, kinds, key = str(written[FALLBACK]), MethodAxes.kinds(axis), f"method.{axis}.{FALLBACK}"
    if fallback not in kinds:
        problem = f"it should be one of {', '.join(kinds)}, not {fallback!r}"
        raise SettingError(f"Bad setting {key}: {problem}.{suggestion(fallback, kinds)}", key)
    return dict(overlay(written, {"kind": fallback if gives_way else written["kind"]}))
