"""A model's sizes, from its configuration alone, and the sizes of this machine's GPUs."""

from functools import cache

import torch

from ratchet.config.gpu_memory import Shape
from ratchet.config.model import LoraSettings, ModelSettings
from ratchet.models.learning.predictor import MOST_LOGITS
from ratchet.models.loading.adapter_base import base_of
from ratchet.models.loading.pretrained import auto_class, load_configuration
from ratchet.models.loading.trust import loading
from ratchet.models.policy import add_adapter


def shape_of(settings: ModelSettings) -> Shape:
    return _shape(settings.name, settings.lora, settings.trust_remote_code)


@cache
def _shape(name: str, lora: LoraSettings | None, trust: bool) -> Shape:
    with loading(f"the model {name}"), torch.device("meta"):
        whole = load_configuration(base_of(name), trust)
        model = auto_class(whole).from_config(whole, trust_remote_code=trust)
        weights = list((add_adapter(model, ModelSettings(lora=lora), seed=0) if lora else model).parameters())
    config = whole.get_text_config()

    def size(key: str, otherwise: int) -> int:
        return value if isinstance(value := getattr(config, key, None), int) else otherwise

    width, heads = config.hidden_size, size("num_attention_heads", 1)
    head_width, inner_width = size("head_dim", width // heads), size("intermediate_size", 4 * width)
    return Shape(
        trained=sum(weight.numel() for weight in weights if weight.requires_grad),
        frozen=sum(weight.numel() for weight in weights if not weight.requires_grad),
        largest_weight=max(weight.numel() for weight in weights),
        layers=config.num_hidden_layers,
        width=width,
        inner_width=size("num_experts_per_tok", 1) * size("moe_intermediate_size", inner_width),
        query_width=heads * head_width,
        key_width=size("num_key_value_heads", heads) * head_width,
        context=size("max_position_embeddings", 1 << 20),
        chunk_logits=MOST_LOGITS,
        vocabulary=config.vocab_size,
    )


def gpu_sizes() -> list[int]:
    return [torch.cuda.get_device_properties(number).total_memory for number in range(torch.cuda.device_count())]
