"""Loads the parts of a Hugging Face model: its configuration, its weights and its tokenizer."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.initialization import no_init_weights

from ratchet.common.errors import RatchetError
from ratchet.models.loading.adapter_base import Base
from ratchet.models.loading.hub import is_local, load_options, weights_options


def load_configuration(base: Base, trust: bool) -> Any:
    return AutoConfig.from_pretrained(base.source, **load_options(base.source, trust, base.revision))


def load_generation_config(base: Base, config: Any) -> Any:
    try:
        return GenerationConfig.from_pretrained(
            base.source, revision=base.revision or "main", local_files_only=is_local(base.source, base.revision)
        )
    except OSError:
        return GenerationConfig.from_model_config(config)


def auto_class(config: Any) -> Any:
    """Choose the class to load with. Some language models are published only in a wrapper with a vision tower."""
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    is_wrapper = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    return AutoModelForImageTextToText if is_wrapper and not is_causal else AutoModelForCausalLM


def load_weights(base: Base, dtype: torch.dtype, trust: bool) -> Any:
    config = load_configuration(base, trust)
    if not base.is_carried:
        options = weights_options(base.source, trust, base.revision)
        return auto_class(config).from_pretrained(base.source, dtype=dtype, **options)
    # from_pretrained would attach the adapter itself, in a form that peft cannot train.
    model = auto_class(config).from_config(config, dtype=dtype, trust_remote_code=trust)
    model.generation_config = GenerationConfig.from_pretrained(base.source)
    load_model(model, Path(base.source, "model.safetensors"))
    return model


def without_weights(base: Base, dtype: torch.dtype, trust: bool) -> Any:
    """Build the model with weights that have never been written to. They take no memory until they are filled in."""
    config = load_configuration(base, trust)
    with no_init_weights():
        model = auto_class(config).from_config(config, dtype=dtype, trust_remote_code=trust)
    model.tie_weights()
    model.generation_config = load_generation_config(base, config)
    return model


def load_tokenizer(source: str | Path, trust: bool) -> Any:
    """Where mistral-common is installed, transformers would prefer its tokenizer, which has no chat template."""
    tokenizer = AutoTokenizer.from_pretrained(source, mistral_format=False, **load_options(source, trust))
    vocabulary = str(tokenizer.init_kwargs.get("vocab_file"))
    if Path(vocabulary).name == "tekken.json" and not (tokenizer.eos_token and tokenizer.chat_template):
        return _from_tekken(vocabulary, tokenizer.chat_template)
    return tokenizer


def _from_tekken(file: str, chat_template: str | None) -> Any:
    """Convert the tokenizer of a model that ships only Mistral's own tokenizer file, tekken.json."""
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    tokenizer: Any = convert_tekken_tokenizer(file, chat_template)
    if not tokenizer.chat_template:
        raise RatchetError(f"The chat template for {file} comes from mistral-common: pip install mistral-common")
    # mistral-common begins every text with this token, and the conversion does not.
    tokenizer.add_bos_token = True
    return tokenizer
