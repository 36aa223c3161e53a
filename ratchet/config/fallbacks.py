"""An axis's `otherwise`: the kind that it takes in a stage whose other settings rule its own kind out."""

from collections.abc import Callable
from contextlib import suppress
from itertools import combinations
from typing import Any, TypeVar

from ratchet.config.layers import FALLBACK, Layer, overlay, without_fallback
from ratchet.config.validation import SettingError, validate
from ratchet.errors import suggestion
from ratchet.methods.settings import MethodAxes

Checked = TypeVar("Checked")


def without_fallbacks(method: Any) -> Any:
    """What is not of a method's shape is left for validation to word."""
    if not isinstance(method, dict):
        return method
    return {name: without_fallback(axis) if isinstance(axis, dict) else axis for name, axis in method.items()}


def settle(method: Layer, where: str, check: Callable[[Layer], Checked]) -> Checked:
    """As few axes give way as `check` needs. If it refuses even so, that refusal is the one the user must answer."""
    # First, since a slip in an axis would vanish with the kind that gives way.
    validate(MethodAxes, written := without_fallbacks(method), where)
    offers = _offers(method, where)
    *fewer, all_of_them = (dict(some) for count in range(len(offers) + 1) for some in combinations(offers, count))
    for changes in fewer:
        with suppress(SettingError):
            return check(overlay(written, changes))
    return check(overlay(written, all_of_them))


def _offers(method: Layer, where: str) -> list[tuple[str, Layer]]:
    offers = []
    for axis, own in method.items():
        if own.get(FALLBACK) is None:
            continue
        fallback, kinds, key = str(own[FALLBACK]), MethodAxes.kinds(axis), f"{where}.{axis}.{FALLBACK}"
        if fallback not in kinds:
            problem = f"it should be one of {', '.join(kinds)}, not {fallback!r}"
            raise SettingError(f"Bad setting {key}: {problem}.{suggestion(fallback, kinds)}", key)
        # An axis that was turned off stays off.
        if own["kind"] != "none":
            offers.append((axis, {"kind": fallback}))
    return offers
