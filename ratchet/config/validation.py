"""Checks settings, and words what is wrong in terms of the keys that the user wrote."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ratchet.errors import RatchetError, suggestion

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Any, where: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise RatchetError(_describe(error.errors()[0], model, values, where)) from error


def _describe(problem: ErrorDetails, model: type[BaseModel], values: Any, where: str) -> str:
    key = ".".join(filter(None, [where, *_written_path(problem, values)]))
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {key}.{suggestion(str(problem['loc'][-1]), _keys_within(model))}"
    if problem["type"] == "value_error":
        return f"Bad setting{f' {key}' if key else ''}: {problem['msg'].removeprefix('Value error, ')}."
    if problem["type"] == "missing":
        return f"The setting {key} is missing."
    if problem["type"] == "union_tag_invalid":
        kinds, written = problem["ctx"]["expected_tags"], problem["ctx"]["tag"]
        return f"Bad setting {key}.kind: it should be one of {kinds}, not {written!r}."
    if problem["type"] == "union_tag_not_found" and isinstance(problem["input"], dict):
        return f"The setting {key}.kind is missing."
    if problem["type"] in ("model_type", "model_attributes_type", "dict_type", "union_tag_not_found"):
        return f"Bad setting {key}: it should hold `key: value` settings, not {problem['input']!r}."
    return f"Bad setting {key}: {problem['msg'].replace('Input should', 'it should')}, not {problem['input']!r}."


def _written_path(problem: ErrorDetails, values: Any) -> Iterator[str]:
    """pydantic's path also names the members of unions, which the user never wrote."""
    for part in problem["loc"]:
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            values = values[part]  # type: ignore[index]
            yield str(part)
    if problem["type"] == "missing":
        yield str(problem["loc"][-1])


def _keys_within(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return set(fields).union(*(_keys_within(field.annotation) for field in fields.values()))
    return set().union(*map(_keys_within, get_args(annotation)))
