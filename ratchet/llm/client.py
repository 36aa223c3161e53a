"""Asks for a reply, or for one JSON object of a given form, and tries again where that may help."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from ratchet.credentials import MASK
from ratchet.envs.http_calls import MAX_PAUSE_SECONDS, answer_within, asked_pause, may_pass
from ratchet.files import first_problem
from ratchet.llm.settings import LlmSettings
from ratchet.text import for_chat_server

Answer = TypeVar("Answer", bound=BaseModel)
Result = TypeVar("Result")
_NO_TEXT = "its answer is not a chat completion with text"
_SHOWN_CHARACTERS = 200
# Or every request would read all the certificates again.
_tls_context = cache(httpx.create_ssl_context)


class LlmError(Exception):
    """No usable answer came. The caller decides what that costs."""


class _AttemptError(Exception):
    def __init__(self, problem: str, final: bool = False, pause: float | None = None) -> None:
        super().__init__(problem)
        self.final, self.pause = final, pause


class LlmClient:
    """It holds no connection, so threads can share it."""

    def __init__(self, settings: LlmSettings) -> None:
        self.settings, self._headers = settings, settings.headers()
        base = httpx.URL(str(settings.url))
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")

    def ask(self, instructions: str, question: str, form: type[Answer]) -> Answer:
        settings, schema = self.settings, form.model_json_schema()
        system = f"{instructions}\n\nReply with one JSON object that fits this schema:\n{json.dumps(schema)}"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": for_chat_server(question)}]
        request = settings.model_dump(include={"model", "temperature", "max_tokens"}) | {"messages": messages}
        if settings.enforce_schema:
            request["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}

        def attempt() -> Answer:
            reply = self._text(self._complete(request).get("content"))
            try:
                return form.model_validate_json(_json_within(reply))
            except ValidationError as error:
                # At temperature 0 the same question would get the same reply.
                again = f"That does not fit ({first_problem(error)}). Send only the object."
                messages.extend([{"role": "assistant", "content": reply}, {"role": "user", "content": again}])
                raise _AttemptError(f"its reply does not fit the schema ({first_problem(error)})", pause=0) from error

        return self._with_retries(attempt)

    def chat(self, messages: Sequence[Mapping[str, str]], options: Mapping[str, object]) -> str:
        """The reply as the model wrote it. Some servers take its reasoning out, and that is put back."""

        def attempt() -> str:
            message = self._complete({"model": self.settings.model, "messages": messages, **options})
            reasoning = message.get("reasoning_content") or message.get("reasoning")
            # A reply that ran out of tokens while thinking has no content.
            content = self._text(message.get("content") or "")
            return f"<think>{self._text(reasoning)}</think>{content}" if reasoning else content

        return self._with_retries(attempt)

    def _with_retries(self, attempt: Callable[[], Result]) -> Result:
        settings = self.settings
        number = 0
        while True:
            number += 1
            try:
                return attempt()
            except _AttemptError as error:
                if error.final or number == settings.attempts:
                    server = self._url.netloc.decode()
                    raise LlmError(f"{settings.model} at {server} failed on attempt {number}: {error}") from None
                pause = settings.pause_seconds * 2 ** (number - 1) if error.pause is None else error.pause
                if pause:
                    time.sleep(min(pause, MAX_PAUSE_SECONDS))

    @staticmethod
    def _text(content: Any) -> str:
        try:
            return str(content.encode().decode())
        except (ValueError, AttributeError) as error:
            raise _AttemptError(_NO_TEXT) from error

    def _complete(self, request: dict[str, Any]) -> dict[str, Any]:
        response, body = self._post(request)
        if not response.is_success:
            # Some servers quote the key that they refuse.
            detail = "" if response.status_code in (401, 403) else " ".join(body.decode(errors="replace").split())
            for authorization in self._headers.values():
                detail = detail.replace(authorization.removeprefix("Bearer "), MASK)
            if response.status_code == 404:
                detail = f"for {self._url.path} {detail}"
            raise _AttemptError(
                f"it answered {response.status_code} {response.reason_phrase} {detail[:_SHOWN_CHARACTERS]}".strip(),
                final=not may_pass(response),
                pause=asked_pause(response),
            )
        try:
            return {**json.loads(body)["choices"][0]["message"]}
        except (ValueError, LookupError, TypeError) as error:
            raise _AttemptError(_NO_TEXT) from error

    def _post(self, request: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        seconds = self.settings.timeout_seconds
        try:
            call = httpx.stream(
                "POST", self._url, json=request, headers=self._headers, timeout=seconds, verify=_tls_context()
            )
            return answer_within(seconds, call)
        except httpx.TimeoutException as error:
            raise _AttemptError(f"it took more than {seconds:g} s") from error
        except httpx.HTTPError as error:
            raise _AttemptError(f"it could not be reached ({type(error).__name__})") from error


def _json_within(reply: str) -> str:
    """Models think aloud first, and put fences or a sentence around the object."""
    answer = reply.rpartition("</think>")[2]
    return answer[answer.find("{") : answer.rfind("}") + 1]
