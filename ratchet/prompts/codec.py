"""The interface to a tokenizer and its chat template."""

from collections.abc import Sequence
from typing import Protocol

from ratchet.envs.messages import Chat, Said

Tokens = tuple[int, ...]


class ChatFormat(Protocol):
    """How a model writes and reads a conversation that has a system prompt and tools."""

    def prompt(self, chat: Chat) -> Tokens: ...

    def after_reply(self, chat: Chat, place: int) -> Tokens | None:
        """Return the prompt from the token that ends the reply at `place` on, or None if it has no such token."""

    def reply(self, said: Said, chat: Chat) -> Tokens | None:
        """Return the tokens with which the model would say this, or None if it has no way to."""

    def read(self, reply: Tokens, prompt: Tokens, chat: Chat) -> Said: ...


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

    @property
    def chat(self) -> ChatFormat: ...

    def encode(self, text: str) -> Tokens:
        """Tokenize text. The spelling of a special token is encoded as plain text, and never as that token."""

    def decode(self, tokens: Sequence[int]) -> str: ...
