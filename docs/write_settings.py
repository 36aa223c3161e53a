"""Writes docs/settings.md from the settings' classes: `python docs/write_settings.py`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, HttpUrl
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from ratchet.config.layers import flatten, read_layer
from ratchet.config.loading import DEFAULTS, Written
from ratchet.config.operations import Operations
from ratchet.envs.base import EnvSettings
from ratchet.envs.gym import GymSettings
from ratchet.envs.registry import BENCHMARKS, CHAT_ENVIRONMENTS, environment_class
from ratchet.methods.axis import declared_type

PAGE = Path(__file__).with_name("settings.md")
_HEAD = """\
# Settings

Every key of `params.yaml`, a profile or `--set`. [Running](running.md#settings) says how they combine, and
`ratchet run --dry-run` prints the values of a run. "Pocket" and "pretrained" mark a default that depends on the model.
Kinds in brackets are those that take the key. A `kind` defaults as here unless `params.yaml` names one.
`pocket_method` takes the keys of `method`, and lies under it while the model is the pocket model.

`python docs/write_settings.py` writes this page from the types.
"""
_NAMES = {int: "whole number", float: "number", bool: "true, false", str: "text", Path: "path", HttpUrl: "URL"}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


@dataclass(frozen=True)
class Row:
    key: str
    takes: str
    default: str
    meaning: str


def _classes(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [one for part in get_args(annotation) for one in _classes(part)]


def _takes(annotation: Any, limits: Any = ()) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _takes(parts[0], [limit for one in parts[1:] for limit in getattr(one, "metadata", [one])])
    if origin in (Union, UnionType):
        return ", ".join(dict.fromkeys(_takes(part, limits) for part in parts))
    if origin is Literal or annotation is NoneType:
        return ", ".join(f"`{word}`" for word in parts) or "null"
    if origin or annotation not in _NAMES:
        return "list" if origin in (list, tuple) else "mapping"
    bounds = [
        f"{sign} {getattr(one, name):g}" for one in limits for name, sign in _BOUNDS.items() if hasattr(one, name)
    ]
    return " ".join([_NAMES[annotation], " and ".join(bounds)]).strip()


def _written(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(to_jsonable_python(value))}`"


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else _written(field.get_default(call_default_factory=True))


def _meaning(model: type[BaseModel], name: str) -> str:
    """A class that only changes a default keeps the meaning that its parent gave."""
    fields = (getattr(one, "model_fields", {}).get(name) for one in model.__mro__)
    return " ".join(next((field.description for field in fields if field and field.description), "").split())


def _rows(model: type[BaseModel], prefix: str = "", kinds: tuple[str, ...] = ()) -> Iterator[tuple[Row, str]]:
    """Each with the innermost kind that has it."""
    for name, field in model.model_fields.items():
        key, meaning, inner = f"{prefix}{name}", _meaning(model, name), _classes(declared_type(field))
        by_kind = {one.model_fields["kind"].default: one for one in inner if "kind" in one.model_fields}
        if by_kind:
            takes = ", ".join(f"`{kind}`" for kind in by_kind)
            if isinstance(field.default, BaseModel):
                yield Row(f"{key}.kind", takes, _written(field.default.kind), meaning), "".join(kinds[-1:])
            else:
                yield Row(key, "list", _default(field), meaning), ""
                yield Row(f"{key}.*.kind", takes, "required", "Which kind the entry is."), ""
        elif name != "kind" and not isinstance(field.default, BaseModel):
            yield Row(key, _takes(field.annotation, field.metadata), _default(field), meaning), "".join(kinds[-1:])
        for kind, one in by_kind.items() or [("", one) for one in inner]:
            below = ".*." if get_origin(field.annotation) in (list, tuple, dict) else "."
            yield from _rows(one, f"{key}{below}", (*kinds, kind) if kind else kinds)


def _table(rows: Mapping[Row, list[str]], by_model: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    yield "| Key | Takes | Default | Meaning |\n| --- | --- | --- | --- |"
    for row, kinds in rows.items():
        default = [row.default]
        for title, values in by_model.items():
            if row.key in values and _written(values[row.key]) != row.default:
                default.append(f"{title}: {_written(values[row.key])}")
        only = f" ({', '.join(named)})" if (named := list(dict.fromkeys(filter(None, kinds)))) else ""
        cells = (f"`{row.key}`{only}", row.takes, "; ".join(default), row.meaning)
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def page() -> str:
    layers = {title: read_layer(DEFAULTS / f"{title}.yaml") for title in ("pocket", "pretrained")}
    by_model = {title: flatten(layer) for title, layer in layers.items()}
    by_model["pocket"]["model.pocket.episodes"] = layers["pocket"]["model"]["pocket"]["episodes"]
    by_model["pretrained with LoRA"] = flatten(layers["pretrained"]["lora_defaults"])
    sections: dict[str, dict[Row, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row, kind in _rows(Written):
        first, *rest = row.key.split(".")
        title = "The run" if not rest or first == "stages" else f"method.{rest[0]}" if first == "method" else first
        sections[title][row].append(kind)
    shared = [row for row, _ in _rows(EnvSettings, "envs.NAME.")]
    sections["Every environment"] = {row: [] for row in shared}
    built_in = {env: environment_class(env).Settings for env in (*CHAT_ENVIRONMENTS, *BENCHMARKS)}
    for name, settings in (built_in | {"gym": GymSettings}).items():
        for (row, _), (general, _) in zip(_rows(settings, f"envs.{name}."), _rows(settings, "envs.NAME."), strict=True):
            if general not in shared or any(row.key in values for values in by_model.values()):
                sections[f"envs.{name}"][row] = []
    ordered = sorted(sections.items(), key=lambda section: section[0] in Operations.model_fields)
    tables = (f"## {title}\n\n" + "\n".join(_table(rows, by_model)) + "\n" for title, rows in ordered)
    by_stage = [
        f"| {title} | `{env}` | `{key}` | {_written(value)} |\n"
        for title, layer in layers.items()
        for env, own in layer["stage_defaults"].items()
        for key, value in flatten(own).items()
    ]
    last = "## Defaults of one environment's stage\n\n| Model | Stage | Key | Default |\n| --- | --- | --- | --- |\n"
    return "\n".join([_HEAD, *tables, last + "".join(by_stage)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
