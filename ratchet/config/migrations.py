"""Brings a stored file of settings, and the settings that a run or an agent has recorded, up to today's keys."""

import re
from typing import Any

from ratchet.config.secret_settings import without_stored_credentials
from ratchet.methods.settings import AXES

Layer = dict[str, Any]
_NEW_DEFAULT = re.compile(
    r"prompt\.(recap|require_reasoning)|envs\.scienceworld\.max_turns"
    r"|stages\.\d+\.(train\.learning_rate|method\.(retention\.(kind|anchor\..+)|credit\.judge\.enforce_schema))"
)


def from_first_settings(written: Any, within: tuple[object, ...] = ()) -> Any:
    """Version 1 of params.yaml and profiles let each axis of a method have the key `otherwise`, which is dropped."""
    if isinstance(written, list):
        return [from_first_settings(item, within) for item in written]
    if not isinstance(written, dict) or within[:1] == ("envs",):
        return written
    is_axis = within[-2:-1] in (("method",), ("pocket_method",))
    kept = (key for key in written if not (is_axis and key == "otherwise"))
    return {key: from_first_settings(written[key], (*within, key)) for key in kept}


def upgraded(recorded: Layer) -> Layer:
    """Upgrade recorded settings. A key that an earlier release lacked gets the value that matches its behaviour."""
    prompt = {"prompt": _with_first_defaults(recorded["prompt"])} if "prompt" in recorded else {}
    stages = {"stages": list(map(_default_to_no_anchor, recorded["stages"]))} if "stages" in recorded else {}
    return without_stored_credentials(recorded | prompt | stages)


def has_new_default(key: str) -> bool:
    """Whether the same command may give this dotted key another value than it did in an earlier release."""
    return bool(_NEW_DEFAULT.fullmatch(key))


def comparable(settings: Layer, other: Layer) -> Layer:
    """Drop a stage's retention settings where `other` has another kind of retention. Both have dotted keys."""
    kinds = [key for key in settings if key.endswith(".retention.kind") and settings[key] != other.get(key)]
    axes = tuple(key.removesuffix("kind") for key in kinds)
    return {key: value for key, value in settings.items() if key in kinds or not key.startswith(axes)}


def _with_first_defaults(prompt: Layer) -> Layer:
    """Fill in missing prompt settings as the first release behaved: no recap, and reasoning required if `free`."""
    return {"recap": False, "require_reasoning": prompt.get("actions") == "free"} | prompt


def _default_to_no_anchor(stage: Layer) -> Layer:
    retention = stage.get("method", {}).get("retention", {})
    if not (kind := AXES["retention"].kinds.get(retention.get("kind"))) or "anchor" not in kind.model_fields:
        return stage
    return stage | {"method": stage["method"] | {"retention": {"anchor": None} | retention}}
