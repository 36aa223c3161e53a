from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Base of every configuration class: immutable, with unknown keys and non-finite numbers refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
