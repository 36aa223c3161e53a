"""Asks for one JSON object of a given form, and tries again where that may help."""

import json
import time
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
        for attempt in range(1, settings.attempts + 1):
            try:
                reply = self._complete(request)
                return form.model_validate_json(_json_within(reply))
            except ValidationError as error:
                problem = f"its reply does not fit the schema ({first_problem(error)})"
                # At temperature 0 the same question would get the same reply.
                messages += [
                    {"role": "assistant", "content": reply},
                    {"role": "user", "content": f"That does not fit ({first_problem(error)}). Send only the object."},
                ]
            except _AttemptError as error:
                problem = str(error)
                if error.final or attempt == settings.attempts:
                    break
                pause = settings.pause_seconds * 2 ** (attempt - 1) if error.pause is None else error.pause
                time.sleep(min(pause, MAX_PAUSE_SECONDS))
        raise LlmError(f"{settings.model} at {self._url.netloc.decode()} failed on attempt {attempt}: {problem}")

    def _complete(self, request: dict[str, Any]) -> str:
        response, body = self._post(request)
        if not response.is_success:
            # Some servers quote the key that they refuse.
            detail = "" if response.status_code in (401, 403) else " ".join(body.decode(errors="replace").split())
            for authorization in self._headers.values():
                detail = detail.replace(authorization.removeprefix("Bearer "), MASK)
            raise _AttemptError(
                f"it answered {response.status_code} {response.reason_phrase} {detail[:_SHOWN_CHARACTERS]}".strip(),
                final=not may_pass(response),
                pause=asked_pause(response),
            )
        try:
            content: str = json.loads(body)["choices"][0]["message"]["content"]
            return content.encode().decode()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _AttemptError("its answer is not a chat completion with text") from error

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
