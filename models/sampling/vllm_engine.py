"""What the vLLM sampler asks of an engine, in this process or behind a server."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ratchet.prompts.codec import Tokens
from ratchet.training.ports import Inlet


@dataclass(frozen=True, slots=True)
class Call:
    prompt: Tokens
    parameters: dict[str, Any]
    """The sampling parameters, under the names that `SamplingParams` and /v1/completions share."""


@dataclass(frozen=True, slots=True)
class Generated:
    tokens: list[tuple[int, float]]
    """Each token with its log-probability."""
    prefill_seconds: float = 0.0
    """The time from when the engine began on the call until it gave the first token."""
    decode_seconds: float = 0.0


class Engine(Protocol):
    """Its coroutines all run on the sampler's event loop. Its other methods are called while no reply is under way."""

    async def generate(self, call: Call) -> Generated: ...

    async def check_weights(self) -> None:
        """Raise WorkerLostError unless the engine still has the weights that it was given."""

    def load_model(self, source: Path | str) -> None:
        """Replace all the weights, and drop the adapter and the prefix cache."""

    def load_adapter(self, folder: Path | None) -> None:
        """Replace or remove the adapter, and drop the prefix cache."""

    def open_inlet(self) -> Inlet | None: ...

    def drop_cache(self) -> None: ...

    def sleep(self) -> None: ...

    def wake(self) -> None: ...

    def close(self) -> None: ...
