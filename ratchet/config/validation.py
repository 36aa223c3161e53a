"""Checks settings, and words what is wrong in terms of the keys that the user wrote."""

import re
from collections.abc import Iterator
from datetime import date
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ratchet.common.errors import RatchetError, closest, suggestion
from ratchet.methods.axis import declared_type

Model = TypeVar("Model", bound=BaseModel)
_LONGEST_QUOTE = 200


class SettingError(RatchetError):
    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key
        """The key of the refused setting, in the dotted form that --set takes."""


def validate(model: type[Model], values: Any, where: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing.
        problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        key = ".".join(filter(None, [where, *_written_path(problem, values)]))
        message = _describe(problem, model, key)
        # Without the cause, which quotes every value.
        raise SettingError(message, f"{key}.kind" if problem["type"] == "union_tag_invalid" else key) from None


def _describe(problem: ErrorDetails, model: type[BaseModel], key: str) -> str:
    kind, written = problem["type"], problem["input"]
    quoted = repr(written)[:_LONGEST_QUOTE]
    if kind in ("extra_forbidden", "invalid_key"):
        return f"There is no setting {key}.{_key_meant(problem, model)}"
    if kind == "value_error":
        return f"Bad setting{f' {key}' if key else ''}: {problem['msg'].removeprefix('Value error, ')}."
    if kind == "missing":
        return f"The setting {key} is missing."
    if kind == "union_tag_invalid":
        kinds, written = problem["ctx"]["expected_tags"], problem["ctx"]["tag"]
        return f"Bad setting {key}.kind: it should be one of {kinds}, not {written!r}.{_choice_meant(written, kinds)}"
    if kind == "union_tag_not_found" and isinstance(written, dict):
        return f"The setting {key}.kind is missing."
    if kind in ("model_type", "model_attributes_type", "dict_type", "union_tag_not_found"):
        instead = "and it is empty. Write {} or leave it out" if written is None else f"not {quoted}"
        return f"Bad setting {key}: it should hold `key: value` settings, {instead}."
    if key.endswith("key_variable"):
        return f"Bad setting {key}: it should be the name of an environment variable, in capitals, and not the key."
    hint = _choice_meant(written, problem["ctx"]["expected"]) if kind == "literal_error" else ""
    if kind == "string_type" and isinstance(written, int | float | date):
        quoted, hint = str(written), " Put it in quotes."
    return f"Bad setting {key}: {problem['msg'].replace('Input should', 'it should')}, not {quoted}.{hint}"


def _choice_meant(written: object, choices: str) -> str:
    return suggestion(str(written), re.findall(r"'([^']+)'", choices))


def _key_meant(problem: ErrorDetails, model: type[BaseModel]) -> str:
    """One beside it, or else one that belongs elsewhere, as when a line is indented wrongly."""
    *above, written = map(str, problem["loc"])
    paths = list(_paths_within(model))
    names = {part for path in paths for part in path}
    place = tuple(part for part in above if part in names)
    if (*place, written) in paths and (kinds := [part for part in above if part not in names and not part.isdecimal()]):
        return f" It belongs to another kind than {kinds[-1]}."
    beside = {path[-1] for path in paths if path[:-1] == place} - {written}
    elsewhere = sorted((path for path in paths if path[-1] == written and path[:-1] != place), key=len)
    if elsewhere and not closest(written, beside):
        return f" Did you mean {'.'.join(elsewhere[0])}?"
    return suggestion(written, beside)


def _written_path(problem: ErrorDetails, values: Any) -> Iterator[str]:
    """pydantic's path also names the members of unions, which the user never wrote."""
    for part in problem["loc"]:
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            values = values[part]  # type: ignore[index]
            yield str(part)
    if problem["type"] == "missing":
        yield str(problem["loc"][-1])


def _paths_within(annotation: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (name,)
            yield from ((name, *path) for path in _paths_within(declared_type(field)))
    for argument in get_args(annotation):
        yield from _paths_within(argument)
