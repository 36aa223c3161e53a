from collections.abc import Sequence

from ratchet.prompts.codec import Tokens


class TextRecorder:
    """A codec whose tokens are whole texts. It shows what a tokenizer will meet, before there is one."""

    opening: Tokens = ()
    to_reply: Tokens = ()
    to_message: Tokens = ()
    end = -1
    stops = frozenset({end})
    context_length = 1 << 30

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}

    def encode(self, text: str) -> Tokens:
        return (self.texts.setdefault(text, len(self.texts)),)

    def decode(self, tokens: Sequence[int]) -> str:
        texts = list(self.texts)
        return "".join(texts[token] for token in tokens)
