"""What the vLLM sampler asks of an engine, in this process or behind a server."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ratchet.prompts.codec import Tokens

SampledTokens = list[tuple[int, float]]
"""The tokens of a continuation, each with its log-probability."""


@dataclass(frozen=True, slots=True)
class Call:
    slot: int
    prompt: Tokens
    parameters: dict[str, Any]
    """The sampling parameters, under the names that `SamplingParams` and /v1/completions share."""


class Engine(Protocol):
    def generate(self, calls: Sequence[Call]) -> list[SampledTokens]: ...

    def load_model(self, source: Path | str) -> None:
        """Replace all the weights, and drop the adapter and the prefix cache."""

    def load_adapter(self, folder: Path) -> None:
        """Replace the adapter, and drop the prefix cache."""

    def close(self) -> None: ...
