"""A stand-in for the pocket model's tokenizer, which does not exist until a run has built it."""

import re
from collections.abc import Sequence

from ratchet.prompts.codec import Tokens
from ratchet.prompts.unrendered_chat import UnrenderedChat

_WORD = re.compile(r"\s*\S+|\s+")
_SPECIAL = ("<|end|>", "<|reply|>")


class WordCodec:
    """A codec with one token for each word. As in the pocket model's tokenizer, every text begins with a space."""

    opening: Tokens = ()
    to_reply: Tokens = (1,)
    to_message: Tokens = ()
    end = 0
    stops = frozenset({end})
    context_length = 1 << 30

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.chat = UnrenderedChat(self)

    def encode(self, text: str) -> Tokens:
        # A word ends with the think block, so that a thought and its action never share a token.
        parts = re.split(r"(?<=</think>)", text if not text or text.startswith(" ") else f" {text}")
        words = (word for part in parts for word in _WORD.findall(part))
        return tuple(self._numbers.setdefault(word, len(_SPECIAL) + len(self._numbers)) for word in words)

    def decode(self, tokens: Sequence[int]) -> str:
        words = [*_SPECIAL, *self._numbers]
        return "".join(words[token] for token in tokens)
