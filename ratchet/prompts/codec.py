from collections.abc import Sequence
from typing import Protocol

Tokens = tuple[int, ...]


class Codec(Protocol):
    """A tokenizer with its chat template taken apart: opening, message, to_reply, reply, end, to_message, message…

    Prompts are joined from token ids, and a reply is never decoded and encoded again, so what was sampled is what is
    trained on.
    """

    opening: Tokens
    to_reply: Tokens
    end: int
    stops: frozenset[int]
    """Every token that ends a reply, `end` among them."""
    to_message: Tokens
    context_length: int

    def encode(self, text: str) -> Tokens:
        """Text that spells a special token stays text."""

    def decode(self, tokens: Sequence[int]) -> str: ...
