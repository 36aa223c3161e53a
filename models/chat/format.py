"""A model's own way of writing a conversation with tools, taken from its chat template."""

from dataclasses import replace
from functools import cached_property

from ratchet.common.errors import RatchetError
from ratchet.envs.messages import Chat, Message, Said, ToolCall, tool_schema
from ratchet.models.chat.reading import Reader, reader_without_calls, readers
from ratchet.models.chat.rendering import ASKED, Renderer
from ratchet.models.chat.templates import PLAIN_TEMPLATE, with_generic_tools
from ratchet.models.chat.tokens import TokenizerCodec
from ratchet.prompts.codec import Tokens

_MARK = "ReplyMarkQz"
_PARAMETERS = {"text": {"type": "string", "description": "A text."}, "count": {"type": "integer", "description": "7"}}
_TRIAL = Chat((ASKED,), (tool_schema("trial_tool", "TrialToolQz", {"type": "object", "properties": _PARAMETERS}),))
_TRIAL_CALL = Said(tool_calls=(ToolCall(name="trial_tool", arguments={"text": "TrialTextQz", "count": 7}),))
_TRIAL_RESULT: Message = {"role": "tool", "content": "TrialResultQz", "tool_call_id": "call00001", "name": "trial_tool"}


class TemplateFormat:
    def __init__(self, codec: TokenizerCodec) -> None:
        self._codec, tokenizer = codec, codec.tokenizer
        own = tokenizer.get_chat_template() if codec.has_template else PLAIN_TEMPLATE
        # A tokenizer may have a second template for conversations with tools.
        self.tool_template = tokenizer.get_chat_template(tools=_TRIAL.tools) if codec.has_template else own
        self._plain, self._with_tools = Renderer(codec, own), Renderer(codec, self.tool_template)
        self.has_own_tools = self._shows_tools()
        if not self.has_own_tools:
            self.tool_template = with_generic_tools(own)
            self._with_tools = Renderer(codec, self.tool_template)

    def _shows_tools(self) -> bool:
        try:
            text = self._with_tools.text(_TRIAL, [ASKED, _TRIAL_CALL.as_message(), _TRIAL_RESULT], to_reply=True)
        except RatchetError:
            return False
        return all(part in text for part in ("TrialToolQz", "TrialTextQz", "TrialResultQz"))

    def _renderer(self, chat: Chat, *more: Message) -> Renderer:
        has_calls = any("tool_calls" in one or one["role"] == "tool" for one in (*chat.messages, *more))
        return self._with_tools if chat.tools or has_calls else self._plain

    def prompt(self, chat: Chat) -> Tokens:
        renderer = self._renderer(chat)
        return renderer.tokens(renderer.text(chat, chat.messages, to_reply=True))

    def after_reply(self, chat: Chat, place: int) -> Tokens | None:
        """The reply is rendered as a mark, since a template may write an earlier reply otherwise than the model did."""
        renderer, messages = self._renderer(chat), list(chat.messages)
        marked = f'{{"mark": "{_MARK}"}}'
        calls = [
            one | {"function": one["function"] | {"arguments": marked}} for one in messages[place].get("tool_calls", ())
        ]
        messages[place] = {"role": "assistant"} | (
            {"content": "", "tool_calls": calls} if calls else {"content": _MARK}
        )
        text = renderer.text(chat, messages, to_reply=True)
        if text.count(_MARK) != (len(calls) or 1):
            return None
        rest, ends = renderer.tokens(text.rpartition(_MARK)[2]), self._codec.turn_ends
        return next((rest[place:] for place, token in enumerate(rest) if token in ends), None)

    def reply(self, said: Said, chat: Chat) -> Tokens | None:
        tokens = self._written(said, chat)
        # Some templates drop all but the first of several calls.
        if tokens and said.tool_calls:
            prompt = self.prompt(
                trial := replace(chat, messages=(ASKED,), tools=chat.tools or _TRIAL.tools, stop_texts=())
            )
            if [call.name for call in self.read(tokens, prompt, trial).tool_calls] != [
                call.name for call in said.tool_calls
            ]:
                return None
        return tokens

    def _written(self, said: Said, chat: Chat) -> Tokens | None:
        renderer = self._renderer(chat, message := said.as_message())
        prompt = renderer.text(chat, [ASKED], to_reply=True)
        try:
            whole = renderer.text(chat, [ASKED, message], to_reply=False)
        except RatchetError:
            return None
        if whole.startswith(prompt):
            text = whole[len(prompt) :]
        elif whole.startswith(before := prompt.rpartition("<think>")[0] or prompt):
            # The template opens a think block for a new reply, and may close it too, but shows none in a finished one.
            closing = "" if "</think>" in prompt[len(before) :] else f"{renderer.escaped(said.reasoning)}\n</think>\n\n"
            text = closing + whole[len(before) :].rpartition("</think>")[2].lstrip()
        else:
            return None
        tokens = renderer.tokens(text)
        end = next((place for place, token in enumerate(tokens) if token in self._codec.stops), None)
        return (*tokens, self._codec.end) if end is None else tokens[: end + 1]

    def read(self, reply: Tokens, prompt: Tokens, chat: Chat) -> Said:
        if chat.tools and not self._reader:
            raise RatchetError(
                "Ratchet cannot read tool calls in the form that this model's chat template gives them. Add a "
                "`response_template` to its tokenizer_config.json, or set model.chat_template to `generic`."
            )
        return (self._reader or reader_without_calls(self._codec))(reply, prompt, chat)

    @cached_property
    def _reader(self) -> Reader | None:
        """The right reader is the one that gives back a call that the template has written."""
        if not (written := self._written(_TRIAL_CALL, _TRIAL)):
            return None
        prompt = self.prompt(_TRIAL)
        fitting = (
            one for one in readers(self._codec) if one(written, prompt, _TRIAL).tool_calls == _TRIAL_CALL.tool_calls
        )
        return next(fitting, None)
