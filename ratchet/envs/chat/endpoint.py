"""The endpoint that a harness calls. Who writes the replies is up to the caller."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from ratchet.common.background_loop import BackgroundLoop
from ratchet.envs.chat.completions import (
    ANY_MODEL,
    CompletionRequest,
    CompletionStream,
    completion,
    model_list,
    problem,
)
from ratchet.envs.messages import Chat, Said
from ratchet.storage.files import first_problem

Answer = Callable[[Mapping[str, str], Chat], Future[Said]]
"""Takes the parameters of the address and a chat. The future is cancelled if the client goes away."""
Awaited = TypeVar("Awaited")


class RefusalError(Exception):
    """The client is told why its request is not answered, with a status that it does not try again on."""


def chat_app(answer: Answer, prefix: str = "/v1") -> FastAPI:
    app = completions_app()

    @app.post(f"{prefix}/chat/completions")
    async def complete(request: Request) -> Response:
        try:
            asked = CompletionRequest.model_validate_json(await request.body())
            said = await unless_client_leaves(request, asyncio.wrap_future(answer(request.path_params, asked.chat())))
        except ValidationError as error:
            return error_response(400, f"{first_problem(error)}.")
        except (ValueError, RefusalError) as error:
            return error_response(400, str(error))
        if asked.stream:
            # The reply is whole before the stream begins, since its tool calls can be read only then.
            events = "".join(CompletionStream(asked).rest(said))
            return StreamingResponse(iter([events]), media_type="text/event-stream")
        return json_response(completion(asked, said))

    @app.get(f"{prefix}/models")
    async def models() -> Response:
        return json_response(model_list([ANY_MODEL]))

    return app


def completions_app() -> FastAPI:
    """Make an application without routes, which tells a client of another of OpenAI's interfaces what to do."""
    app = FastAPI(openapi_url=None)

    @app.exception_handler(404)
    async def unknown(request: Request, error: Exception) -> Response:
        return error_response(404, "Only {base_url}/chat/completions is served. Have your client use Chat Completions.")

    return app


async def unless_client_leaves(request: Request, reply: Awaitable[Awaited]) -> Awaited:
    # The body has been read, so the next thing to be received is the end of the connection.
    left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    answered = asyncio.ensure_future(reply)
    try:
        await asyncio.wait([answered, left], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise RefusalError("The client has gone.")
        return answered.result()
    finally:
        left.cancel()
        answered.cancel()


def error_response(status: int, message: str) -> Response:
    return json_response(problem(message, status), status)


def json_response(body: object, status: int = 200) -> Response:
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
