"""Conversations in OpenAI's form, as a chat environment shows them, and the assistant's replies to them."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Message = dict[str, Any]
"""It has a `role` and a text as `content`. The arguments of its `tool_calls` are a JSON string."""
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_THINK, _END_OF_THINK = "<think>", "</think>"


@dataclass(frozen=True, slots=True)
class Chat:
    """What the policy is to reply to. It is the `view` of a chat environment's observation."""

    messages: tuple[Message, ...]
    tools: tuple[dict[str, Any], ...] = ()
    template_options: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop_texts: tuple[str, ...] = ()
    follows_an_error: bool = False
    """Whether a tool call of the last reply failed."""


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    arguments: dict[str, Any] = {}


class Said(BaseModel):
    """One reply of the assistant. An environment's `step` takes it as text, in either of the two forms below."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    problem: str | None = None
    """Why a tool call could not be read. `content` is then the reply as it was written."""
    is_cut: bool = False
    prompt_tokens: int = 0
    reply_tokens: int = 0

    @property
    def action(self) -> str:
        """The form that is stored and judged: a think block if there is reasoning, and then plain text or JSON."""
        thought = self.reasoning and f"{_THINK}{self.reasoning.replace(_END_OF_THINK, '')}{_END_OF_THINK}"
        if self.content and not self.tool_calls and Said.of_action(self.content) == Said(content=self.content):
            return thought + self.content
        written = self.model_dump(include={"content", "tool_calls"}, exclude_defaults=True) or {"content": ""}
        return thought + storable(json.dumps(written, ensure_ascii=False))

    @property
    def whole(self) -> str:
        """The form that also says how the reply came about."""
        return json.dumps(self.model_dump())

    @classmethod
    def of_action(cls, action: str) -> Self:
        reasoning, rest = split_reasoning(action) if action.startswith(_THINK) else ("", action)
        with suppress(ValueError, RecursionError):
            if isinstance(written := json.loads(rest), dict) and written.keys() & {"content", "tool_calls"}:
                return cls.model_validate({"reasoning": reasoning} | written)
        return cls(content=rest, reasoning=reasoning)

    @classmethod
    def of_message(cls, message: Message) -> Self:
        reasoning, content = message.get("reasoning_content", ""), message["content"].strip()
        if content.startswith(_THINK) and not reasoning:
            reasoning, content = split_reasoning(content)
        calls = (call["function"] for call in message.get("tool_calls", ()))
        return cls(content=content, reasoning=reasoning.strip(), tool_calls=tuple(map(_read_call, calls)))

    def as_message(self, earlier_calls: int = 0) -> Message:
        """Calls are numbered on from the episode's earlier ones, in the nine characters that Mistral's ids have."""
        calls = [
            _call(f"call{number:05}", call.name, call.arguments)
            for number, call in enumerate(self.tool_calls, start=earlier_calls + 1)
        ]
        optional = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.content} | {key: part for key, part in optional.items() if part}


def split_reasoning(text: str) -> tuple[str, str]:
    """Split a text that begins within a think block into the reasoning and whatever follows the block."""
    reasoning, _, rest = text.lstrip().removeprefix(_THINK).partition(_END_OF_THINK)
    return reasoning.strip(), rest.strip()


def _call(call_id: str, name: str, arguments: object) -> dict[str, Any]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def _read_call(function: Mapping[str, str]) -> ToolCall:
    """OpenAI's form allows arguments that are no JSON object, and chat templates do not."""
    with suppress(ValueError, RecursionError):
        return ToolCall(name=function["name"], arguments=json.loads(function["arguments"] or "{}"))
    return ToolCall(name=function["name"], arguments={"text": function["arguments"]})


def read_messages(written: object) -> tuple[Message, ...]:
    """Read messages as OpenAI's or transformers' users write them. Raise ValueError for anything else."""
    if not (isinstance(written, list) and written):
        raise ValueError('messages must be a list such as [{"role": "user", "content": "Hello."}]')
    messages, unanswered, count = [], list[dict[str, Any]](), 0
    for number, one in enumerate(written, start=1):
        if not isinstance(one, dict) or not (role := _ROLES.get(str(one.get("role")).strip().lower())):
            raise ValueError(f"message {number} needs a `role` that is system, user, assistant or tool")
        calls = [_written_call(call, count := count + 1) for call in one.get("tool_calls") or ()]
        if "content" not in one and not calls:
            raise ValueError(f"message {number} has no `content`")
        message: Message = {"role": role, "content": storable(_text_of(one.get("content"), number))}
        if role == "assistant":
            reasoning = next(filter(None, map(one.get, ("reasoning_content", "reasoning", "thinking"))), None)
            message |= {"reasoning_content": storable(str(reasoning))} if reasoning else {}
            message |= {"tool_calls": calls} if calls else {}
            unanswered = list(calls)
        elif role == "tool" and unanswered:
            call = next((call for call in unanswered if call["id"] == one.get("tool_call_id")), unanswered[0])
            unanswered.remove(call)
            message |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
        messages.append(message)
    return tuple(messages)


def _written_call(written: Any, number: int) -> dict[str, Any]:
    function = written.get("function") or written if isinstance(written, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError('a tool call must look like {"function": {"name": "add", "arguments": {"a": 1}}}')
    return _call(str(written.get("id") or f"call{number:05}"), function["name"], function.get("arguments") or {})


def _text_of(content: object, number: int) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        if others := [part["type"] for part in content if not isinstance(part.get("text"), str)]:
            raise ValueError(f"message {number} has a part of the type {others[0]!r}, and Ratchet takes only text")
        return "\n".join(part["text"] for part in content)
    return content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)


def read_tools(written: object) -> tuple[dict[str, Any], ...]:
    """Read tools' schemas, with or without OpenAI's wrapper around each. Raise ValueError for anything else."""
    written = json.loads(written) if isinstance(written, str) and written.strip() else written or []
    functions = [one.get("function", one) if isinstance(one, dict) else one for one in _as_list(written)]
    if not all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in functions):
        raise ValueError('a tool must look like {"type": "function", "function": {"name": "add", "parameters": {…}}}')
    return tuple(tool_schema(one["name"], one.get("description"), one.get("parameters")) for one in functions)


def _as_list(value: object) -> Iterable[Any]:
    return value if isinstance(value, list) else [value]


def tool_schema(name: str, description: str | None, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    parameters = parameters or {"type": "object", "properties": {}}
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": parameters}}


def storable(text: str) -> str:
    """JSON can spell half a surrogate pair, which can be neither tokenized nor written as UTF-8."""
    return text.encode(errors="replace").decode()


def shortened(text: str, characters: int) -> str:
    """Cut the middle out of a long text, since a question or a result often has its point at the end."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]}\n[…]\n{text[len(text) - half :]}"
