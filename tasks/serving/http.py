"""The OpenAI-compatible endpoint of `ratchet serve`."""

import asyncio
import hmac
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from ratchet.common.credentials import without_secrets
from ratchet.common.errors import RatchetError
from ratchet.envs.chat.completions import CompletionStream, completion, model_list, problem
from ratchet.envs.chat.endpoint import (
    RefusalError,
    completions_app,
    error_response,
    json_response,
    unless_client_leaves,
)
from ratchet.envs.messages import Said
from ratchet.storage.files import Model, first_problem
from ratchet.tasks.agents.batch_names import fed_environment
from ratchet.tasks.serving.batching import News, Unfinished
from ratchet.tasks.serving.following import Follower
from ratchet.tasks.serving.recorder import ConversationRecorder, Rating
from ratchet.tasks.serving.requests import AgentRequest

KEY_VARIABLE = "RATCHET_API_KEY"


@dataclass(frozen=True)
class Admission:
    """Which requests are taken."""

    key: str | None
    most_bytes: int
    most_requests: int


class _BusyError(Exception):
    """As many requests are under way as the server takes."""


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class Endpoint:
    def __init__(
        self,
        follower: Follower,
        admission: Admission,
        say: Callable[[str], None],
        recorder: ConversationRecorder | None = None,
    ) -> None:
        self._follower, self._admission, self._say, self._under_way = follower, admission, say, 0
        self._recorder = recorder
        self.app: FastAPI = completions_app()
        self.app.post("/v1/chat/completions")(self._complete)
        self.app.post("/v1/ratings")(self._rate)
        self.app.get("/v1/models")(self._models)
        self.app.get("/health")(lambda: json_response({"status": "ok"}))

    def _refusal(self, request: Request) -> Response | None:
        if key := self._admission.key:
            given = request.headers.get("authorization", "").partition(" ")[2]
            is_right = hmac.compare_digest(given.encode("latin-1"), key.encode())
            return None if is_right else error_response(401, "Give this server's key as the API key.")
        # Any web page can have a browser call a port of this machine, under a name of the page's choice.
        if "origin" in request.headers or not is_loopback(request.url.hostname):
            return error_response(403, f"To serve a browser or another host name, set {KEY_VARIABLE} for the server.")
        return None

    async def _models(self, request: Request) -> Response:
        return self._refusal(request) or json_response(model_list(self._follower.agent.envs))

    async def _complete(self, request: Request) -> Response:
        return await self._handle(request, AgentRequest, partial(self._answer, request))

    async def _rate(self, request: Request) -> Response:
        return await self._handle(request, Rating, self._take_rating)

    async def _take_rating(self, given: Rating) -> Response:
        if not self._recorder:
            return error_response(404, "This server records nothing. `ratchet serve --record` takes ratings.")
        if not await asyncio.to_thread(self._recorder.rate, given):
            return error_response(404, "No conversation with that id waits for a rating.")
        return json_response(given.model_dump())

    async def _handle(
        self, request: Request, form: type[Model], answer: Callable[[Model], Awaitable[Response]]
    ) -> Response:
        if refusal := self._refusal(request):
            return refusal
        body, most = bytearray(), self._admission.most_bytes
        try:
            async for part in request.stream():
                if len(body := body + part) > most:
                    return error_response(413, f"A request may have {most:,} bytes.")
            return await answer(form.model_validate_json(body))
        except ValidationError as error:
            return error_response(400, f"{first_problem(error)}.")
        except _BusyError as error:
            return error_response(429, str(error))
        except (ClientDisconnect, RefusalError):
            return error_response(400, "The client has gone.")

    async def _answer(self, request: Request, asked: AgentRequest) -> Response:
        replying = self._replying(asked)
        title, first = await unless_client_leaves(request, anext(replying))
        if asked.stream and not isinstance(first, Exception):
            return StreamingResponse(self._events(asked, title, first, replying), media_type="text/event-stream")
        await replying.aclose()
        if isinstance(first, Said):
            whole = completion(asked, first) | {"system_fingerprint": title}
            await self._record(whole["id"], title, asked, first)
            return json_response(whole)
        return error_response(*self._failure(first))

    async def _replying(self, asked: AgentRequest) -> AsyncGenerator[tuple[str, News]]:
        """Yield each piece of news with the title of the agent. Closing this withdraws the request."""
        loop, box = asyncio.get_running_loop(), asyncio.Queue[News]()

        def tell(news: News) -> None:
            # The loop is closed if the server was stopped by force.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(box.put_nowait, news)

        if self._under_way >= self._admission.most_requests:
            raise _BusyError(f"The server takes {self._admission.most_requests} requests at once. Try again.")
        title, job = self._follower.ask(asked, tell)
        self._under_way += 1
        try:
            while True:
                yield title, await box.get()
        finally:
            job.is_withdrawn = True
            self._under_way -= 1

    async def _events(
        self, asked: AgentRequest, title: str, news: News, replying: AsyncGenerator[tuple[str, News]]
    ) -> AsyncIterator[str]:
        stream = CompletionStream(asked, system_fingerprint=title)
        async with aclosing(replying):
            while isinstance(news, Unfinished):
                yield "".join(stream.so_far(news.said))
                _, news = await anext(replying)
        if isinstance(news, Said):
            await self._record(stream.id, title, asked, news)
            yield "".join(stream.rest(news))
        else:
            status, message = self._failure(news)
            yield f"data: {json.dumps(problem(message, status))}\n\n"

    async def _record(self, completion_id: str, title: str, asked: AgentRequest, said: Said) -> None:
        """It comes before the reply's end, so that a rating never finds its conversation missing."""
        # With a goal, the messages are not the prompt that the model saw. A cut or broken reply is no model.
        if self._recorder and asked.goal is None and not (said.problem or said.is_cut):
            env = fed_environment((agent := self._follower.agent).env_for(asked), agent.envs)
            try:
                await asyncio.to_thread(self._recorder.keep, completion_id, env, title, asked.chat(), said)
            except OSError as error:
                self._say(f"A conversation could not be recorded. {error}")

    def _failure(self, error: object) -> tuple[int, str]:
        if isinstance(error, RatchetError):
            return 400, str(error)
        self._say(without_secrets(f"A request has failed. {type(error).__name__}: {error}"))
        return 500, "The server could not reply. Its log says why."
