"""A codec that records each text that it encodes as one token, for use where there is no tokenizer yet."""

from collections.abc import Sequence

from ratchet.prompts.codec import Tokens
from ratchet.prompts.unrendered_chat import UnrenderedChat


class TextRecorder:
    opening: Tokens = ()
    to_reply: Tokens = ()
    to_message: Tokens = ()
    end = -1
    stops = frozenset({end})
    context_length = 1 << 30

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.chat = UnrenderedChat(self)

    def encode(self, text: str) -> Tokens:
        return (self.texts.setdefault(text, len(self.texts)),)

    def decode(self, tokens: Sequence[int]) -> str:
        texts = list(self.texts)
        return "".join(texts[token] for token in tokens)
