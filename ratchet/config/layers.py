"""Reads the layers of a configuration, and lays one over another."""

import re
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings
from ratchet.config.migrations import from_first_settings
from ratchet.methods.settings import AXES
from ratchet.storage.files import check_version, read_text, replacing_file
from ratchet.storage.strict_yaml import MAX_BYTES, MAX_DEPTH, parse_yaml
from ratchet.storage.versions import VERSIONS

Layer = dict[str, Any]


def read_layer(path: Path) -> Layer:
    layer = parse_yaml(read_text(path, MAX_BYTES), path)
    if not isinstance(layer, dict | None):
        raise RatchetError(f"{path} must hold `key: value` settings.")
    return layer or {}


def read_settings(path: Path) -> Layer:
    """Read params.yaml or a profile, and upgrade it. A file that names no version has version 1."""
    layer = read_layer(path)
    check_version({"version": (version := layer.pop("version", 1))}, VERSIONS["params.yaml"], path)
    return from_first_settings(layer) if int(version) == 1 else layer


def write_yaml(path: Path, value: object, comment: str) -> None:
    writer = YAML()
    writer.width = 120
    with replacing_file(path) as unfinished, unfinished.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"# {line}\n" for line in comment.splitlines())
        writer.dump(value, file)


def overlay(under: Any, over: Any) -> Any:
    """Mappings merge, and anything else replaces. Another `kind` keeps only the keys that it can take over."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return deepcopy(over)
    if "kind" in under and over.get("kind", under["kind"]) != under["kind"]:
        under = {key: value for key, value in under.items() if _carries_over(key, under["kind"], over["kind"])}
    elif "kind" in over and "kind" not in under:
        under = {key: value for key, value in under.items() if not _is_of_other_kinds(key, over["kind"])}
    return deepcopy(under) | {key: overlay(under.get(key), value) for key, value in over.items()}


def _carries_over(key: str, old_kind: object, new_kind: object) -> bool:
    """A baseline takes over its rival's settings, apart from those for which it has a default of its own."""
    old, new = (one.model_fields.get(key) if one else None for one in map(_class_of, (old_kind, new_kind)))
    return new is not None and (old is None or old.default == new.default or isinstance(new.default, Settings))


def _is_of_other_kinds(key: str, kind: object) -> bool:
    """A key that was written with no kind is meant for the default one. A misspelt key stays, and is refused."""
    is_known = any(key in one.model_fields for axis in AXES.values() for one in axis.kinds.values())
    return is_known and (own := _class_of(kind)) is not None and key not in own.model_fields


def _class_of(kind: object) -> type[Settings] | None:
    """Ask the kind's own axis, since any other would search the installed packages for it. Any finds an outside one."""
    return next((axis for axis in AXES.values() if str(kind) in axis.kinds), AXES["credit"]).find(kind)


def assign(layer: Layer, assignment: str) -> Layer:
    """Apply one `--set key=value`."""
    key, equals, text = assignment.partition("=")
    # An environment's name may have dots of its own, as in envs.package.module:Class.max_turns.
    own = re.fullmatch(r"(envs|model\.pocket\.episodes)\.([^:]+:[^.]+)\.?(.*)", key.strip())
    path = [*own[1].split("."), own[2], *filter(None, own[3].split("."))] if own else key.strip().split(".")
    if not equals or not all(path) or len(path) > MAX_DEPTH:
        raise RatchetError(f"--set {assignment}: write it as key=value, such as train.steps=20.")
    return dict(_assigned(layer, path, parse_yaml(text, f"--set {key}"), key))


def assign_all(layer: Layer, assignments: Iterable[str]) -> Layer:
    """A change of kind never drops what an earlier `--set` gave that axis. If the new kind lacks it, it is refused."""
    given: Layer = {}
    for assignment in assignments:
        layer, own = assign(layer, assignment), flatten(assign({}, assignment))
        axes = tuple(key.removesuffix("kind") for key in own if re.search(r"method\.\w+\.kind$", key))
        for key, value in given.items():
            if key.startswith(axes) and key not in own:
                layer = dict(_assigned(layer, key.split("."), value, key))
        given = {key: value for key, value in given.items() if not key.startswith(tuple(own))} | own
    return layer


def _assigned(current: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return overlay(current, value)
    head, *rest = path
    if isinstance(current, list):
        if not head.isdecimal() or int(head) >= len(current):
            raise RatchetError(f"--set {key}: {head!r} is not a place in that list, which has {len(current)} from 0.")
        return [_assigned(item, rest, value, key) if n == int(head) else item for n, item in enumerate(current)]
    current = current if isinstance(current, dict) else {}
    if path == ["kind"]:
        return overlay(current, {"kind": value})
    return current | {head: _assigned(current.get(head), rest, value, key)}


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that `--set` takes."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {prefix.removesuffix("."): value}
    return {key: leaf for name, part in value.items() for key, leaf in flatten(part, f"{prefix}{name}.").items()}
