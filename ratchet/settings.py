from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, model_validator


class Settings(BaseModel):
    """Base of every configuration class: immutable, with unknown keys and non-finite numbers refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _true_is_not_one(cls, written: Any) -> Any:
        for key, value in written.items() if isinstance(written, dict) else ():
            expected = cls.model_fields[key].annotation if key in cls.model_fields else Any
            if isinstance(value, bool) and not {bool, Any} & {expected, *get_args(expected)}:
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return written
