"""The requests and responses of OpenAI's chat completions."""

import json
import time
from collections.abc import Iterator
from typing import Any, Literal
from uuid import uuid4

from pydantic import BaseModel, PositiveInt

from ratchet.envs.messages import Chat, Said, read_messages, read_tools

ANY_MODEL = "ratchet"


class CompletionRequest(BaseModel):
    """Any other field of a request is ignored."""

    model: str = ANY_MODEL
    messages: Any
    tools: Any = None
    tool_choice: Any = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def chat(self) -> Chat:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        tools = () if self.tool_choice == "none" else read_tools(self.tools)
        most = self.max_completion_tokens or self.max_tokens
        options = self.chat_template_kwargs or {}
        return Chat(read_messages(self.messages), tools, options, most, tuple(filter(None, stops)))


def completion(request: CompletionRequest, said: Said) -> dict[str, Any]:
    choice = {"index": 0, "message": reply_message(said), "finish_reason": _finish_reason(said)}
    return _envelope(request, "chat.completion") | {"choices": [choice], "usage": _usage(said)}


class CompletionStream:
    """Writes a reply as server-sent events, each with only what the earlier ones lacked."""

    def __init__(self, request: CompletionRequest, **more: str) -> None:
        """`more` has further fields for each event."""
        self._envelope = _envelope(request, "chat.completion.chunk") | more
        self.id: str = self._envelope["id"]
        self._wants_usage = (request.stream_options or {}).get("include_usage")
        self._sent: dict[str, str] = {}

    def so_far(self, said: Said) -> Iterator[str]:
        if delta := self._unsent({"role": "assistant", "reasoning_content": said.reasoning, "content": said.content}):
            yield self._event([{"index": 0, "delta": delta, "finish_reason": None}])

    def rest(self, said: Said) -> Iterator[str]:
        yield from self.so_far(said)
        if calls := [call | {"index": index} for index, call in enumerate(reply_message(said).get("tool_calls", ()))]:
            yield self._event([{"index": 0, "delta": {"tool_calls": calls}, "finish_reason": None}])
        yield self._event([{"index": 0, "delta": {}, "finish_reason": _finish_reason(said)}])
        if self._wants_usage:
            yield self._event([], usage=_usage(said))
        yield "data: [DONE]\n\n"

    def _unsent(self, texts: dict[str, str]) -> dict[str, str]:
        delta = {key: part for key, text in texts.items() if (part := text[len(self._sent.get(key, "")) :])}
        self._sent |= {key: texts[key] for key in delta}
        return delta

    def _event(self, choices: list[dict[str, Any]], **more: object) -> str:
        return f"data: {json.dumps(self._envelope | {'choices': choices} | more)}\n\n"


def problem(message: str, status: int = 400) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def model_list(names: list[str]) -> dict[str, Any]:
    models = [{"id": name, "object": "model", "created": 0, "owned_by": ANY_MODEL} for name in names]
    return {"object": "list", "data": models}


def reply_message(said: Said) -> dict[str, Any]:
    message = said.as_message()
    for call in message.get("tool_calls", ()):
        # Frameworks tell calls apart by their ids, across all of a run's conversations.
        call["id"] = uuid4().hex[:9]
    return message | {"content": said.content or (None if said.tool_calls else "")}


def _finish_reason(said: Said) -> str:
    return "tool_calls" if said.tool_calls else "length" if said.is_cut else "stop"


def _usage(said: Said) -> dict[str, int]:
    counts = {"prompt_tokens": said.prompt_tokens, "completion_tokens": said.reply_tokens}
    return counts | {"total_tokens": sum(counts.values())}


def _envelope(request: CompletionRequest, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid4().hex}", "object": kind, "created": int(time.time()), "model": request.model}
