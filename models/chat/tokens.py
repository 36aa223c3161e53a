"""What a chat format needs of the codec that it belongs to."""

from collections.abc import Mapping
from typing import Any, Protocol

from ratchet.prompts.codec import Codec, Tokens


class TokenizerCodec(Codec, Protocol):
    tokenizer: Any
    has_template: bool
    turn_ends: frozenset[int]

    def control_tokens(self, template: str) -> dict[int, str]: ...

    def as_text(self, text: str, control: Mapping[int, str]) -> Tokens: ...
