"""Renders messages with a chat template, so that only the template's own control tokens become tokens."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from ratchet.common.errors import RatchetError
from ratchet.envs.messages import Chat, Message, Said, storable
from ratchet.models.chat.templates import DATE_STRING, THINK_TAGS, with_fixed_date
from ratchet.models.chat.tokens import TokenizerCodec
from ratchet.prompts.codec import Tokens

# A control token's spelling in a message passes through the template as a number between two of these.
_ESCAPE = "RatchetQz"
_ESCAPED = re.compile(rf"{_ESCAPE}(\d+){_ESCAPE}")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_TRIAL_TEXT = "TrialTextQz"
ASKED: Message = {"role": "user", "content": "Hello."}


class Renderer:
    def __init__(self, codec: TokenizerCodec, template: str) -> None:
        self._codec, self._template = codec, with_fixed_date(template)
        added = {one.content: token for token, one in codec.tokenizer.added_tokens_decoder.items()}
        think = {added[tag]: tag for tag in THINK_TAGS if tag in added}
        self._control = codec.control_tokens(template) | think
        # The unknown token is no control token, since text can need it. Its spelling may still be that of one.
        unknown = codec.tokenizer.unk_token or _ESCAPE
        self._spellings = sorted({_ESCAPE, unknown, *self._control.values()}, key=lambda text: (-len(text), text))
        self._pattern = re.compile("|".join(map(re.escape, self._spellings)))

    def text(self, chat: Chat, messages: Sequence[Message], to_reply: bool) -> str:
        """Render `messages` with the tools and options of `chat`. Only `tokens` can make sense of the result."""
        if messages[0]["role"] == "system" and messages[1:] and not self._takes_system:
            system, first, *rest = messages
            messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
        try:
            return self._render(chat, list(map(self._for_template, messages)), to_reply)
        except (TemplateError, TypeError, ValueError) as error:
            roles = ", ".join(message["role"] for message in messages[:12])
            raise RatchetError(f"The model's chat template refuses a conversation of {roles}: {error}") from error

    def _render(self, chat: Chat, messages: Sequence[Message], to_reply: bool) -> str:
        options = {"date_string": DATE_STRING, **chat.template_options, "add_generation_prompt": to_reply}
        options |= {"tokenize": False, "chat_template": self._template, "tools": self.escaped(chat.tools) or None}
        return str(self._codec.tokenizer.apply_chat_template(messages, **options))

    def tokens(self, text: str) -> Tokens:
        tokens: list[int] = []
        for number, piece in enumerate(_ESCAPED.split(storable(text))):
            if number % 2:
                tokens += self._codec.as_text(self._spellings[int(piece)], self._control)
            elif piece:
                tokens += self._codec.tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        return tuple(tokens)

    def _for_template(self, message: Message) -> Message:
        if message["role"] != "assistant":
            return dict(self.escaped(message))
        said, rendered = Said.of_message(message), dict[str, Any](role="assistant")
        rendered["content"], reasoning = self.escaped(said.content), self.escaped(said.reasoning)
        if reasoning and (key := self._reasoning_key):
            # gpt-oss shows the text beside a call as reasoning too, and refuses a message that has both.
            is_one_channel = key == "thinking" and said.tool_calls
            rendered |= {key: reasoning} | ({"content": ""} if is_one_channel else {})
        elif reasoning:
            rendered["content"] = f"<think>{reasoning}</think>{rendered['content']}"
        calls = [
            {"id": written["id"], "type": "function", "function": call.model_dump()}
            for written, call in zip(message.get("tool_calls", ()), said.tool_calls, strict=True)
        ]
        return rendered | ({"tool_calls": self.escaped(calls)} if calls else {})

    def escaped(self, value: Any) -> Any:
        """Make every text within a value stay text, whatever control tokens it spells."""
        if isinstance(value, str):
            return self._pattern.sub(lambda found: f"{_ESCAPE}{self._spellings.index(found[0])}{_ESCAPE}", value)
        if isinstance(value, dict):
            return {self.escaped(key): self.escaped(part) for key, part in value.items()}
        return list(map(self.escaped, value)) if isinstance(value, list | tuple) else value

    def _shows(self, messages: Sequence[Message]) -> bool:
        try:
            return _TRIAL_TEXT in self._render(Chat(()), messages, to_reply=False)
        except (TemplateError, TypeError, ValueError):
            return False

    @cached_property
    def _takes_system(self) -> bool:
        return self._shows([{"role": "system", "content": _TRIAL_TEXT}, ASKED])

    @cached_property
    def _reasoning_key(self) -> str | None:
        replies = {key: {"role": "assistant", "content": "Hi.", key: _TRIAL_TEXT} for key in _REASONING_KEYS}
        return next((key for key, reply in replies.items() if self._shows([ASKED, reply])), None)
