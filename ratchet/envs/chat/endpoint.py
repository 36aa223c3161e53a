"""OpenAI's chat completions, served with FastAPI. Who writes the replies is up to the caller."""

import asyncio
import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Literal
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, PositiveInt, ValidationError

from ratchet.common.background_loop import BackgroundLoop
from ratchet.envs.messages import Chat, Said, read_messages, read_tools
from ratchet.storage.files import first_problem

Answer = Callable[[Mapping[str, str], Chat], Future[Said]]
"""Takes the parameters of the address and a chat. The future is cancelled if the client goes away."""
_MODEL = "ratchet"


class RefusalError(Exception):
    """The client is told why its request is not answered, with a status that it does not try again on."""


class _Question(BaseModel):
    """What else a request has, such as a temperature, is for Ratchet's settings to decide."""

    model: str = _MODEL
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


def chat_app(answer: Answer, prefix: str = "/v1") -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post(f"{prefix}/chat/completions")
    async def complete(request: Request) -> Response:
        try:
            question = _Question.model_validate_json(await request.body())
            said = await _unless_client_leaves(request, answer(request.path_params, question.chat()))
        except ValidationError as error:
            return _error(400, f"{first_problem(error)}.")
        except (ValueError, RefusalError) as error:
            return _error(400, str(error))
        if question.stream:
            return StreamingResponse(iter(["".join(_events(question, said))]), media_type="text/event-stream")
        choice = {"index": 0, "message": _message(said), "finish_reason": _finish_reason(said)}
        return _json(200, _envelope(question, "chat.completion") | {"choices": [choice], "usage": _usage(said)})

    @app.get(f"{prefix}/models")
    async def models() -> Response:
        model = {"id": _MODEL, "object": "model", "created": 0, "owned_by": _MODEL}
        return _json(200, {"object": "list", "data": [model]})

    @app.exception_handler(404)
    async def unknown(request: Request, error: Exception) -> Response:
        return _error(404, "Only {base_url}/chat/completions is served. Have your client use Chat Completions.")

    return app


async def _unless_client_leaves(request: Request, reply: Future[Said]) -> Said:
    # The body has been read, so the next thing to be received is the end of the connection.
    left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    answered = asyncio.wrap_future(reply)
    try:
        await asyncio.wait([answered, left], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise RefusalError("The client has gone.")
        return answered.result()
    finally:
        left.cancel()
        answered.cancel()


def _message(said: Said) -> dict[str, Any]:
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


def _envelope(question: _Question, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid4().hex}", "object": kind, "created": int(time.time()), "model": question.model}


def _events(question: _Question, said: Said) -> Iterator[str]:
    """The reply is whole before the stream begins, since its tool calls can be read only then."""
    delta, envelope = _message(said), _envelope(question, "chat.completion.chunk")
    for index, call in enumerate(delta.get("tool_calls", ())):
        call["index"] = index
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": _finish_reason(said)}]},
    ]
    if (question.stream_options or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": _usage(said)})
    yield from (f"data: {json.dumps(envelope | chunk)}\n\n" for chunk in chunks)
    yield "data: [DONE]\n\n"


def _error(status: int, message: str) -> Response:
    return _json(status, {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}})


def _json(status: int, body: object) -> Response:
    return Response(json.dumps(body), status, media_type="application/json")


class LoopbackServer:
    """Serves an application on a free port of 127.0.0.1, from a thread of its own."""

    def __init__(self, app: FastAPI) -> None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # A client that reuses a connection just as the server drops it gets an error, so none is dropped for idling.
        options: dict[str, Any] = {"timeout_keep_alive": 86_400, "timeout_graceful_shutdown": 1, "ws": "none"}
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", **options))
        self._loop = BackgroundLoop("endpoint")
        self._serving = self._loop.start(self._server.serve([listener]))

    def close(self) -> None:
        self._server.should_exit = True
        self._serving.result()
        self._loop.close()
