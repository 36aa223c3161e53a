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
    """Base address of the endpoint, without /chat/completions, such as http://localhost:8000/v1."""
    model: str = Field(min_length=1)
    """Name of the model, as the server knows it."""
    api_key_variable: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """Name of the environment variable that holds the key. The key itself is no setting, since settings are stored."""
    temperature: NonNegativeFloat = 0.0
    """Sampling temperature of the replies. It is not sent to a model that refuses it."""
    max_tokens: PositiveInt = 2048
    """The most tokens in one reply. A reply that is cut at this limit is a failure."""
    reasoning_tokens: NonNegativeInt = 25_000
    """Tokens that are added to `max_tokens` for a model such as o3 or GPT-5, whose limit counts hidden reasoning."""
    enforce_schema: bool = True
    """Ask the server to hold its output to the schema. Replies are checked either way."""
    timeout_seconds: PositiveFloat = 120
    """Time limit for one attempt at a request."""
    attempts: PositiveInt = 3
    """Number of attempts at one question before it counts as unanswered."""
    pause_seconds: NonNegativeFloat = 1.0
    """Pause before the second attempt. It doubles each time, unless the server says how long to wait."""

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
