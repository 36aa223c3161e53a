"""The pocket model: a standard Hugging Face causal LM, small enough to learn on a laptop."""

from collections.abc import Iterable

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
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    setattr(config, POCKET_MARKER, True)
    torch.manual_seed(seed)
    return Policy(Qwen3ForCausalLM(config), tokenizer, settings)
