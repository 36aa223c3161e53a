"""Takes a Hugging Face chat template apart, so that prompts can be joined from token ids."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.envs.messages import storable
from ratchet.models.chat.format import TemplateFormat
from ratchet.models.chat.templates import DATE_STRING, THINK_TAGS, with_fixed_date
from ratchet.prompts.codec import Tokens

_FIRST, _REPLY, _SECOND = "FIRSTMESSAGE", "THEREPLY", "SECONDMESSAGE"
# gpt-oss and Llama 3 end a tool call with these, which not every release of theirs lists as ending a reply.
_CALL_ENDS = ("<|call|>", "<|eom_id|>")
_MARKER = re.compile(r"[<\[].+[>\]]")


class ChatCodec:
    def __init__(self, tokenizer: Any, context_length: int, other_stops: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        self.context_length = context_length
        self._encode = lru_cache(maxsize=1 << 15)(lambda text: self.as_text(text, self._control))
        self.has_template = bool(tokenizer.chat_template)
        begins = tokenizer.bos_token_id
        self.text_opening: Tokens = (begins,) if tokenizer.encode("a")[0] == begins else ()
        frames = (_template_frames if self.has_template else _plain_frames)(tokenizer)
        self.opening, self.to_reply, between, after_last = (
            tuple(tokenizer.encode(frame, add_special_tokens=False)) for frame in frames
        )
        special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
        closing = next((place for place, token in enumerate(between) if token in special), None)
        # A template may close a part of a turn, and each earlier turn, with a token that does not end the last one.
        ends = [*(token for token in (*after_last, *between) if token in special), tokenizer.eos_token_id]
        if ends[0] is None:
            raise RatchetError("The model's tokenizer has no token that ends a reply.")
        self.end: int = ends[0]
        self.to_message = between if closing is None else between[closing + 1 :]
        call_ends = (token for token, added in tokenizer.added_tokens_decoder.items() if added.content in _CALL_ENDS)
        self.stops = frozenset({self.end, tokenizer.eos_token_id, *other_stops, *call_ends} - {None})
        self.turn_ends = self.stops | (set() if closing is None else {between[closing]})
        """All tokens with which the template may close an earlier reply."""
        self._frames = "".join(frames)
        self._control = self.control_tokens(str(tokenizer.chat_template))

    @cached_property
    def chat(self) -> TemplateFormat:
        return TemplateFormat(self)

    def control_tokens(self, template: str) -> dict[int, str]:
        """The special tokens and a template's markers. The think tags stay, since replies are written with them."""
        return {
            token: added.content
            for token, added in self.tokenizer.added_tokens_decoder.items()
            if (added.special or (_MARKER.fullmatch(added.content) and added.content in template + self._frames))
            and token != self.tokenizer.unk_token_id
            and added.content not in THINK_TAGS
        }

    def encode(self, text: str) -> Tokens:
        return self._encode(text)

    def as_text(self, text: str, control: Mapping[int, str]) -> Tokens:
        """Tokenize text without any of the `control` tokens."""
        tokens = self._tokens(storable(text))
        if control.keys().isdisjoint(tokens):
            return tokens
        return tuple(piece for token in tokens for piece in self._spelled_out(token, control))

    def _tokens(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False))

    def _spelled_out(self, token: int, control: Mapping[int, str]) -> Iterable[int]:
        """`split_special_tokens` misses a marker that is not flagged as special, or is also an ordinary piece."""
        if token not in control:
            return (token,)
        return (piece for letter in control[token] for piece in self._tokens(letter) if piece != token)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _template_frames(tokenizer: Any) -> tuple[str, str, str, str]:
    """Return the text before the first message, before a reply, after an earlier reply, and after the last reply."""

    template = with_fixed_date(tokenizer.get_chat_template())

    def render(*contents: str) -> str:
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]
        options = {"tokenize": False, "add_generation_prompt": messages[-1]["role"] == "user"}
        return str(tokenizer.apply_chat_template(messages, chat_template=template, date_string=DATE_STRING, **options))

    opening, _, to_reply = render(_FIRST).partition(_FIRST)
    after_reply = render(_FIRST, _REPLY, _SECOND).partition(_REPLY)[2].partition(_SECOND)[0]
    # The reply format has its own think block, so one that the template opens or fills is left out.
    return opening, to_reply.partition("<think>")[0], after_reply, render(_FIRST, _REPLY).partition(_REPLY)[2]


def _plain_frames(tokenizer: Any) -> tuple[str, str, str, str]:
    return tokenizer.bos_token or "", "\nReply:", tokenizer.eos_token or "", ""
