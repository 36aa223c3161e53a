"""The policy's settings, kept apart from `ratchet.models` so that checking a configuration does not import torch."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ratchet.common.settings import Settings
from ratchet.storage.files import read_json

POCKET = "pocket"
POCKET_MARKER = "ratchet_pocket"
"""The key in a model's config.json that marks it as a pocket model."""


def is_pocket(name: str) -> bool:
    """Whether `name` is the pocket model, or a folder that holds one."""
    config = Path(name, "config.json")
    return name == POCKET or (config.is_file() and POCKET_MARKER in read_json(config))


class LoraSettings(Settings):
    rank: PositiveInt = 16
    """Rank of the LoRA adapter's matrices."""
    alpha: PositiveInt = 32
    """LoRA's scaling factor: the adapter's output is multiplied by alpha / rank."""
    targets: Literal["all-linear"] | tuple[str, ...] = "all-linear"
    """Names of the modules that get a LoRA adapter, or `all-linear` for every linear layer but the output head."""


class PocketSettings(Settings):
    vocabulary: int = Field(default=2048, ge=300)
    """Maximum vocabulary size of the pocket model's tokenizer."""
    layers: PositiveInt = 2
    """Number of transformer layers in the pocket model."""
    width: PositiveInt = 128
    """Hidden size of the pocket model. It must be a multiple of twice the number of heads."""
    heads: PositiveInt = 4
    """Number of attention heads in each layer of the pocket model."""
    episodes: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """Number of expert episodes, by environment, that the pocket model is pretrained on. 0 leaves one out."""
    batch_episodes: PositiveInt = 8
    """Number of episodes in each optimiser step of the pocket model's pretraining."""
    learning_rate: PositiveFloat = 1e-3
    """Peak learning rate of the pocket model's pretraining."""

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        return self


class ModelSettings(Settings):
    resource_keys = ("threads", "sampler_width", "microbatch_tokens", "gradient_checkpointing")

    name: str = Field(default=POCKET, min_length=1)
    """The model to train: `pocket` for the tiny built-in one, or a Hugging Face model name or folder."""
    trust_remote_code: bool = False
    """Let the model, its tokenizer and the embedder run the Python files that come with them."""
    chat_template: Annotated[Literal["generic"] | Path | None, Field(union_mode="left_to_right")] = None
    """A Jinja file to use in place of the model's chat template, or `generic` for the model's own with Ratchet's way of
    calling tools. With null, a template that has no way of its own gets that one."""
    lora: LoraSettings | None = None
    """Train a LoRA adapter with these settings. With null, the model's own weights are trained."""
    freeze_embeddings: bool = False
    """Do not train the token embeddings or the output head. LoRA leaves them frozen anyway."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """The device for the model. `auto` is CUDA if there is an NVIDIA GPU, and fails if torch cannot use that GPU."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Precision of the forward pass. `auto` is bfloat16 on CUDA. Trained weights are always kept in float32."""
    threads: PositiveInt | None = None
    """Number of CPU threads that torch uses. By default there is one for each core."""
    sampler_width: PositiveInt = 128
    """Maximum number of episodes that are sampled at the same time."""
    microbatch_tokens: PositiveInt = 4096
    """Maximum number of tokens in one forward pass. A single sequence that is longer still runs whole."""
    gradient_checkpointing: bool | None = None
    """Save memory by recomputing each layer's activations in the backward pass. By default it is on with CUDA."""
    pocket: PocketSettings = PocketSettings()
