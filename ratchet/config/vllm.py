from typing import Literal

from pydantic import Field, PositiveInt

from ratchet.settings import Settings


class VllmSettings(Settings):
    resource_keys = ("urls", "gpu_memory_share", "gpus")

    kind: Literal["vllm"] = "vllm"
    urls: tuple[str, ...] = ()
    """Servers to sample from. With none, Ratchet starts the engine itself."""
    gpu_memory_share: float = Field(default=0.4, gt=0, le=1)
    """Of an engine that Ratchet starts."""
    gpus: PositiveInt = 1
    """Of each engine that Ratchet starts, which splits its layers over them."""
