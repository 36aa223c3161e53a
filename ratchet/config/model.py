"""The policy's settings, kept apart from `ratchet.models` so that checking a configuration does not import torch."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ratchet.common.settings import Settings
from ratchet.storage.files import read_json

POCKET = "pocket"
POCKET_MARKER = "ratchet_pocket"
"""A key in the config.json of a pocket model's folder."""


def is_pocket(name: str) -> bool:
    """Whether `name` is the pocket model, or a folder that holds one."""
    config = Path(name, "config.json")
    return name == POCKET or (config.is_file() and POCKET_MARKER in read_json(config))


class LoraSettings(Settings):
    rank: PositiveInt = 16
    """Of each adapter matrix."""
    alpha: PositiveInt = 32
    """The adapter's output is scaled by alpha / rank."""
    targets: Literal["all-linear"] | tuple[str, ...] = "all-linear"
    """The names of the modules to adapt."""


class PocketSettings(Settings):
    vocabulary: int = Field(default=2048, ge=300)
    """The most tokens that its tokenizer has."""
    layers: PositiveInt = 2
    """Of the transformer."""
    width: PositiveInt = 128
    """Of its hidden states."""
    heads: PositiveInt = 4
    """Of attention, in each layer."""
    episodes: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """How many expert episodes of each environment the base imitates. 0 leaves one out."""
    batch_episodes: PositiveInt = 8
    """In each optimiser step of the base."""
    learning_rate: PositiveFloat = 1e-3
    """The base's highest."""

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        return self


class ModelSettings(Settings):
    resource_keys = ("threads", "sampler_width", "microbatch_tokens", "gradient_checkpointing")

    name: str = Field(default=POCKET, min_length=1)
    """`pocket`, or a Hugging Face name or folder."""
    trust_remote_code: bool = False
    """Let the model, its tokenizer and the embedder run the Python files that come with them."""
    lora: LoraSettings | None = None
    """With none, every weight is trained."""
    freeze_embeddings: bool = False
    """Leave the token embeddings and the output head as they are, as LoRA does anyway."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`auto` is CUDA where there is an NVIDIA GPU, and is refused if torch cannot use that GPU."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the forward pass: `auto` is bfloat16 on CUDA. Trained weights are always float32."""
    threads: PositiveInt | None = None
    """For torch on the CPU. By default, one for each core."""
    sampler_width: PositiveInt = 128
    """The most episodes sampled at once."""
    microbatch_tokens: PositiveInt = 4096
    """The most tokens in one forward pass, unless a single row has more."""
    gradient_checkpointing: bool | None = None
    """Compute each layer again in the backward pass, in place of keeping its activations. By default, on CUDA."""
    pocket: PocketSettings = PocketSettings()
