import os
from typing import ClassVar

from pydantic import Field, HttpUrl, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings


class LlmSettings(Settings):
    resource_keys: ClassVar[tuple[str, ...]] = (
        "api_key_variable",
        "reasoning_tokens",
        "timeout_seconds",
        "attempts",
        "pause_seconds",
    )

    url: HttpUrl
    """What comes before /chat/completions, such as http://localhost:8000/v1."""
    model: str = Field(min_length=1)
    """As the server names it."""
    api_key_variable: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the key. Settings are stored with results, so the key is never one."""
    temperature: NonNegativeFloat = 0.0
    """The temperature of its replies. It is left out for a model that refuses it."""
    max_tokens: PositiveInt = 2048
    """The most tokens in one reply. A reply that is cut at this limit is a failure."""
    reasoning_tokens: NonNegativeInt = 25_000
    """Added to `max_tokens` for a model such as o3 or GPT-5, whose limit also counts its hidden reasoning."""
    enforce_schema: bool = True
    """Ask the server to hold its output to the schema. Replies are checked either way."""
    timeout_seconds: PositiveFloat = 120
    """For one attempt."""
    attempts: PositiveInt = 3
    """At one question."""
    pause_seconds: NonNegativeFloat = 1.0
    """Before the second attempt, doubling after that, unless the server says how long to wait."""

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:
            raise ValueError("it would be stored with the results, so pass the key through api_key_variable")
        return url

    def headers(self) -> dict[str, str]:
        if self.api_key_variable is None:
            return {}
        key = os.environ.get(self.api_key_variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise RatchetError(f"Set the environment variable {self.api_key_variable} to the key for {self.model}.")
        return {"Authorization": f"Bearer {key}"}
