"""An axis as a field of the settings: it takes one of Ratchet's own kinds, or one from outside."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from inspect import get_annotations
from typing import Annotated, Any

from pydantic import Field, GetCoreSchemaHandler
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, PydanticKnownError, core_schema

from ratchet.methods.kind_settings import KindSettings
from ratchet.methods.outside import installed_kinds, outside_kind


class Axis:
    def __init__(self, name: str, *built_in: type[KindSettings]) -> None:
        """The first of `built_in` is the plain kind, which a study's method has unless it names another."""
        self.name = name
        self.kinds: dict[str, type[KindSettings]] = {one.model_fields["kind"].default: one for one in built_in}
        self.union: Any = reduce(operator.or_, built_in)

    def find(self, kind: object) -> type[KindSettings] | None:
        """Return None where the kind is unknown or does not load. Validation then says why."""
        if (name := str(kind)) not in self.kinds:
            with suppress(ValueError):
                if outside := outside_kind(name):
                    return outside.settings_class
        return self.kinds.get(name)

    def shared_keys(self, kind: object) -> set[str]:
        """Name the kind's settings that take a model's defaults. One that an outside kind declares itself does not."""
        bases = {base for one in self.kinds.values() for base in one.__mro__}
        classes = found.__mro__ if (found := self.find(kind)) else ()
        own = {key for one in classes if one not in bases for key in get_annotations(one)}
        return found.model_fields.keys() - own - {"kind"} if found else set()

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(
            lambda settings, info: settings.model_dump(mode=info.mode), info_arg=True
        )
        built_in = handler.generate_schema(Annotated[self.union, Field(discriminator="kind")])
        return core_schema.no_info_wrap_validator_function(self._validate, built_in, serialization=dump)

    def _validate(self, written: Any, as_built_in: Callable[[Any], KindSettings]) -> KindSettings:
        if isinstance(written, KindSettings):
            return written
        if not isinstance(written, dict) or not isinstance(name := written.get("kind"), str) or name in self.kinds:
            return as_built_in(written)
        if not (outside := outside_kind(name)):
            known = ", ".join(map(repr, [*self.kinds, *installed_kinds()])) + ", or module:Class"
            raise PydanticKnownError(
                "union_tag_invalid", {"discriminator": "kind", "tag": name, "expected_tags": known}
            )
        if (axis := outside.settings_class.axis) not in (None, self.name):
            raise ValueError(f"{name} is a kind of {axis}, and not of {self.name}")
        return outside.settings(written)


def declared_type(field: FieldInfo) -> Any:
    """Return the type of a field of any settings. For an axis, that is the union of Ratchet's own kinds."""
    return next((one.union for one in field.metadata if isinstance(one, Axis)), field.annotation)
