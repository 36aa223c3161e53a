"""Takes a Hugging Face chat template apart, so that prompts can be joined from token ids."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.prompts.codec import Tokens

_FIRST, _REPLY, _SECOND = "FIRSTMESSAGE", "THEREPLY", "SECONDMESSAGE"
# Some templates print today's date, which would make a run depend on the day.
_DATE, _DATE_STRING = datetime(2025, 1, 1), "1 Jan 2025"
_MARKER = re.compile(r"[<\[].+[>\]]")


class ChatCodec:
    def __init__(self, tokenizer: Any, context_length: int, other_stops: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        self.context_length = context_length
        self._encode = lru_cache(maxsize=1 << 15)(self._encode_text)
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
        self.stops = frozenset({self.end, tokenizer.eos_token_id, *other_stops} - {None})
        self._control = _control_tokens(tokenizer, "".join(frames))

    def encode(self, text: str) -> Tokens:
        return self._encode(text)

    def _encode_text(self, text: str) -> Tokens:
        # JSON can spell half a surrogate pair, which no tokenizer takes.
        tokens = self._tokens(text.encode(errors="replace").decode())
        if self._control.keys().isdisjoint(tokens):
            return tokens
        return tuple(piece for token in tokens for piece in self._as_text(token))

    def _tokens(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False))

    def _as_text(self, token: int) -> Iterable[int]:
        """`split_special_tokens` misses a marker that is not flagged as special, or is also an ordinary piece."""
        if token not in self._control:
            return (token,)
        return (piece for letter in self._control[token] for piece in self._tokens(letter) if piece != token)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _control_tokens(tokenizer: Any, frames: str) -> dict[int, str]:
    """The special tokens and the chat template's markers. The think tags stay, since replies are written with them."""
    template = f"{tokenizer.chat_template}{frames}"
    return {
        token: added.content
        for token, added in tokenizer.added_tokens_decoder.items()
        if (added.special or (_MARKER.fullmatch(added.content) and added.content in template))
        and token != tokenizer.unk_token_id
        and added.content not in ("<think>", "</think>")
    }


def _template_frames(tokenizer: Any) -> tuple[str, str, str, str]:
    """Return the text before the first message, before a reply, after an earlier reply, and after the last reply."""

    template = _with_fixed_date(tokenizer.get_chat_template())

    def render(*contents: str) -> str:
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]
        options = {"tokenize": False, "add_generation_prompt": messages[-1]["role"] == "user"}
        return str(tokenizer.apply_chat_template(messages, chat_template=template, date_string=_DATE_STRING, **options))

    opening, _, to_reply = render(_FIRST).partition(_FIRST)
    after_reply = render(_FIRST, _REPLY, _SECOND).partition(_REPLY)[2].partition(_SECOND)[0]
    # The reply format has its own think block, so one that the template opens or fills is left out.
    return opening, to_reply.partition("<think>")[0], after_reply, render(_FIRST, _REPLY).partition(_REPLY)[2]


def _with_fixed_date(template: str) -> str:
    """transformers passes no function into a template, so a macro takes the place of its `strftime_now`."""
    if "strftime_now" not in template:
        return template
    directives = sorted(set(re.findall(r"%-?[A-Za-z]", template)))
    filters = "".join(f" | replace('{one}', {json.dumps(_DATE.strftime(one))})" for one in directives)
    # Jinja drops the newline after the macro, so the template's own first line is read as it was.
    return f"{{% macro strftime_now(format) %}}{{{{ format{filters} }}}}{{% endmacro %}}\n{template}"


def _plain_frames(tokenizer: Any) -> tuple[str, str, str, str]:
    return tokenizer.bos_token or "", "\nReply:", tokenizer.eos_token or "", ""
