"""Plain Python functions as tools. Whatever goes wrong in a call becomes a result that the model can read."""

import inspect
from collections.abc import Mapping
from concurrent.futures import Future, wait
from functools import partial
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from ratchet.common.background_loop import BackgroundLoop
from ratchet.common.credentials import without_secrets
from ratchet.common.errors import EnvironmentFaultError, EnvironmentHangError, RatchetError
from ratchet.envs.messages import tool_schema
from ratchet.envs.own_code import is_installed, module_file, own_function, source_of
from ratchet.envs.time_limit import call_within
from ratchet.storage.files import first_problem

Value = TypeVar("Value")
_GIVEN_BY_RATCHET = ("row", "state")


class ToolResult(NamedTuple):
    text: str
    is_error: bool = False


def failure(cause: str) -> ToolResult:
    """A result is stored and trained on, and an error's text may quote a request with its credential."""
    return ToolResult(f"Error: {without_secrets(cause)}", is_error=True)


def overdue(seconds: float) -> ToolResult:
    return failure(f"the tool gave no answer within {seconds:g} seconds.")


def result_within(seconds: float, started: Future[Value]) -> Value:
    try:
        if not wait([started], seconds).done:
            raise EnvironmentHangError(f"It gave no answer within {seconds:g} s.")
        return started.result()
    finally:
        started.cancel()


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats its field's name, and costs tokens in every prompt."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class FunctionTool:
    def __init__(self, reference: str) -> None:
        self._function = own_function(reference)
        # Stored settings may be somebody else's, and must not be able to hand a model any function that is installed.
        file = module_file(reference.partition(":")[0])
        if not (file and (source := source_of(file)) and not is_installed(source)):
            raise RatchetError(
                f"The tool {reference} is in no file of your own. Import it in one beside params.yaml, and name that."
            )
        self.name, self.is_async = reference.split(":")[1].split(".")[-1], inspect.iscoroutinefunction(self._function)
        described = docstring_parser.parse(inspect.getdoc(self._function) or "")
        try:
            self._read_signature({one.arg_name: one.description for one in described.params})
            parameters = self._arguments.model_json_schema(schema_generator=_WithoutTitles)
        except (NameError, TypeError, PydanticUserError) as error:
            cause = str(error).partition("\n")[0]
            raise RatchetError(f"The tool {reference} needs arguments of types that JSON can hold: {cause}") from error
        description = "\n".join(filter(None, [described.short_description, described.long_description]))
        shown = {key: parameters[key] for key in ("type", "properties", "required", "$defs") if key in parameters}
        self.schema = tool_schema(self.name, description, shown)

    def _read_signature(self, descriptions: Mapping[str, str | None]) -> None:
        hints, fields = get_type_hints(self._function, include_extras=True), dict[str, Any]()
        self._given, self._names = list[str](), dict[str, str]()
        for name, parameter in inspect.signature(self._function).parameters.items():
            if name in _GIVEN_BY_RATCHET and _is_mapping(hints.get(name, dict)):
                self._given.append(name)
            elif name not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{name}` must be an ordinary argument with a type, as in `{name}: str`.")
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                described: dict[str, Any] = {"description": descriptions[name]} if descriptions.get(name) else {}
                # A field has another name than its argument, which could be one that pydantic's models use themselves.
                self._names[field := f"argument_{name}"] = name
                fields[field] = (hints[name], Field(default, alias=name, **described))
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        self._arguments = create_model(self.name, __config__=config, **fields)

    def call(
        self, written: Mapping[str, Any], episode: Mapping[str, Any], seconds: float, loop: BackgroundLoop
    ) -> ToolResult:
        """`episode` has the `row` and the `state`."""
        try:
            arguments = {self._names[field]: value for field, value in self._arguments.model_validate(written)}
        except ValidationError as error:
            return failure(f"{self.name} was called wrongly: {first_problem(error, self._names.values())}.")
        call = partial(self._function, **arguments, **{name: episode[name] for name in self._given})
        try:
            value = result_within(seconds, loop.start(call())) if self.is_async else call_within(seconds, call)
        except EnvironmentHangError:
            return overdue(seconds)
        except EnvironmentFaultError:
            raise
        except Exception as error:
            return failure(f"{type(error).__name__}: {error}")
        return ToolResult(value if isinstance(value, str) else to_json(value, fallback=str).decode())


def _is_mapping(hint: Any) -> bool:
    """An argument such as `state: str` is the model's to give."""
    if get_origin(hint) in (Union, UnionType):
        return all(_is_mapping(part) for part in get_args(hint) if part is not NoneType)
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, Mapping)
