"""The base of every class of settings."""

from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, model_validator


class Settings(BaseModel):
    """Base of every configuration class: immutable, with unknown keys and non-finite numbers refused."""

    # Defaults are validated too, or 120 would be read back from a record as 120.0, and have another key in the store.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )
    resource_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that change a result by rounding at most, and so may be changed to get a run going again."""

    def unwritten_inputs(self) -> dict[str, str]:
        """Give what results depend on beside the settings' values, such as a hash of a user's code."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _true_is_not_one(cls, written: Any) -> Any:
        for key, value in written.items() if isinstance(written, dict) else ():
            expected = cls.model_fields[key].annotation if key in cls.model_fields else Any
            if isinstance(value, bool) and not {bool, Any} & {expected, *get_args(expected)}:
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return written
