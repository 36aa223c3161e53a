"""The interface to a tokenizer and its chat template."""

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
    """All tokens that end a reply, including `end`."""
    to_message: Tokens
    context_length: int

    def encode(self, text: str) -> Tokens:
        """Tokenize text. The spelling of a special token is encoded as plain text, and never as that token."""

    def decode(self, tokens: Sequence[int]) -> str: ...
