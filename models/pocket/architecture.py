"""The pocket model: a standard Hugging Face causal LM, small enough to learn on a laptop."""

from collections.abc import Iterable
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from ratchet.config.model import POCKET_MARKER, ModelSettings
from ratchet.models.policy import Policy

CONTEXT_LENGTH = 4096
_REPLY, _END = "<|reply|>", "<|end|>"
_TEMPLATE = (
    "{% for message in messages %}{% if message.role == 'assistant' %}<|reply|>{{ message.content }}<|end|>"
    "{% else %}{{ message.content }}{% endif %}{% endfor %}{% if add_generation_prompt %}<|reply|>{% endif %}"
)


def train_tokenizer(texts: Iterable[str], vocabulary: int) -> PreTrainedTokenizerFast:
    """Byte-level, so that it can spell any text. A word is the same token at the start of a reply as in a sentence."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[_END, _REPLY],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE)


def new_pocket(texts: Iterable[str], settings: ModelSettings, seed: int) -> Policy:
    """An untrained model, with a tokenizer made from `texts`."""
    pocket = settings.pocket
    tokenizer = train_tokenizer(texts, pocket.vocabulary)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=pocket.width,
        intermediate_size=2 * pocket.width,
        num_hidden_layers=pocket.layers,
        num_attention_heads=pocket.heads,
        num_key_value_heads=pocket.heads,
        head_dim=pocket.width // pocket.heads,
        max_position_embeddings=CONTEXT_LENGTH,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    setattr(config, POCKET_MARKER, True)
    torch.manual_seed(seed)
    model = Qwen3ForCausalLM(config)
    _start_as_a_copier(model)
    return Policy(model, tokenizer, settings)


@torch.no_grad()
def _start_as_a_copier(model: Any) -> None:
    """Make attention pass on what it reads unchanged, so that a word in the prompt raises that word's own logit.

    Every task needs words copied from the goal. From the usual random start, the model has to find that out for each
    word apart, which takes several times as many episodes.
    """
    model.get_input_embeddings().weight.normal_(std=0.1)
    for layer in model.model.layers:
        attention = layer.self_attn
        torch.nn.init.orthogonal_(attention.v_proj.weight, gain=0.6)
        attention.o_proj.weight.copy_(attention.v_proj.weight.T)
