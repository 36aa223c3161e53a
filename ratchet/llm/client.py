"""Asks for a reply, or for one JSON object of a given form, and tries again where that may help."""

import json
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from ratchet.common.credentials import MASK
from ratchet.common.http_calls import AttemptError, answer_within, is_temporary, refused, with_retries
from ratchet.common.text import for_chat_server, for_terminal
from ratchet.llm.completions import Completion
from ratchet.llm.dialects import Dialect
from ratchet.llm.schemas import strict_schema
from ratchet.llm.settings import LlmSettings
from ratchet.storage.files import first_problem

Answer = TypeVar("Answer", bound=BaseModel)
Result = TypeVar("Result")
Thinking = Literal["as asked", "without the schema", "never"]
_NO_TEXT = "its answer is not a chat completion with text"
_SHOWN_CHARACTERS = 200
# The TLS context is cached, or every request would read all the certificates again.
_tls_context = cache(httpx.create_ssl_context)
# A judge is built afresh for every step, so what is learnt of a served model is kept for the whole process.
_dialects: dict[tuple[str, str], Dialect] = {}
_dialects_lock = threading.Lock()


class LlmError(Exception):
    """No usable answer came. The caller decides what that costs."""


def tell_user(message: str) -> None:
    print(for_terminal(message), file=sys.stderr)


class LlmClient:
    """Asks one served model. It holds no connection, so threads can share it."""

    def __init__(self, settings: LlmSettings) -> None:
        self.settings, self._headers = settings, settings.headers()
        base = httpx.URL(str(settings.url))
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        self._served = (str(self._url), settings.model)

    @property
    def _dialect(self) -> Dialect:
        return _dialects.get(self._served, Dialect())

    @property
    def enforces_schema(self) -> bool:
        return self.settings.enforce_schema and not self._dialect.schema_stops_thinking

    def ask(self, instructions: str, question: str, form: type[Answer]) -> Answer:
        request = self._question(instructions, question, form, self.enforces_schema)

        def attempt() -> Answer:
            reply = self._whole_text(self._complete(request))
            try:
                return form.model_validate_json(_json_within(reply))
            except ValidationError as error:
                # At temperature 0 the same question would get the same reply.
                again = f"That does not fit ({first_problem(error)}). Send only the object."
                request["messages"] += [{"role": "assistant", "content": reply}, {"role": "user", "content": again}]
                raise AttemptError(f"its reply does not fit the schema ({first_problem(error)})", pause=0) from error

        return self._with_retries(attempt)

    def chat(self, messages: Sequence[Mapping[str, object]], options: Mapping[str, object]) -> Completion:
        """Return the next reply, even if it was cut at the limit. `options` must hold `max_tokens`."""
        return self._with_retries(lambda: self._complete({"messages": messages, **options}))

    def let_think(self, instructions: str, question: str, form: type[BaseModel]) -> Thinking:
        """Find out by one question when the model thinks, and enforce no schema from now on if that would stop it.

        A server with no reasoning parser holds a reply to the schema from its first token, so no think block can open.
        """

        def thinks(enforces_schema: bool) -> bool:
            request = self._question(instructions, question, form, enforces_schema)
            return self._with_retries(lambda: self._complete(request)).shows_thinking

        if thinks(self.enforces_schema):
            return "as asked"
        if not (self.enforces_schema and thinks(enforces_schema=False)):
            return "never"
        self._learn(replace(self._dialect, schema_stops_thinking=True))
        return "without the schema"

    def limit_text(self, reply_tokens: int, setting: str) -> str:
        """Name the limit that a reply of `reply_tokens` is held to, which `setting` sets."""
        dialect, reasoning_tokens = self._dialect, self.settings.reasoning_tokens
        more = f" and reasoning_tokens is {reasoning_tokens}" if dialect.hides_reasoning else ""
        return (
            f"the limit of {dialect.limit(reply_tokens, reasoning_tokens)} tokens ({setting} is {reply_tokens}{more})"
        )

    def _question(
        self, instructions: str, question: str, form: type[BaseModel], enforces_schema: bool
    ) -> dict[str, Any]:
        schema = form.model_json_schema()
        system = f"{instructions}\n\nReply with one JSON object that fits this schema:\n{json.dumps(schema)}"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": for_chat_server(question)}]
        request = self.settings.model_dump(include={"temperature", "max_tokens"}) | {"messages": messages}
        if enforces_schema:
            enforced = {"name": "answer", "strict": True, "schema": strict_schema(schema)}
            request["response_format"] = {"type": "json_schema", "json_schema": enforced}
        return request

    def _whole_text(self, completion: Completion) -> str:
        """An unfinished reply may hold an object that the model was about to reject, so none of it is read."""
        settings = self.settings
        if completion.is_cut:
            would_repeat = not settings.temperature and "temperature" not in self._dialect.refused
            limit = self.limit_text(settings.max_tokens, "max_tokens")
            raise AttemptError(f"its reply was cut at {limit}", final=would_repeat, pause=0)
        if completion.is_filtered:
            raise AttemptError("the server's content filter cut its reply", final=True)
        if completion.is_still_thinking:
            limit = self.limit_text(settings.max_tokens, "max_tokens")
            raise AttemptError(f"its reply ends inside its think block, perhaps cut at {limit}", pause=0)
        if not completion.content:
            raise AttemptError(_NO_TEXT)
        return completion.content

    def _with_retries(self, attempt: Callable[[], Result]) -> Result:
        try:
            return with_retries(attempt, self.settings.attempts, self.settings.pause_seconds)
        except AttemptError as error:
            server = self._url.netloc.decode()
            raise LlmError(f"{self.settings.model} at {server} failed on attempt {error.number}: {error}") from None

    def _complete(self, request: Mapping[str, Any]) -> Completion:
        """Send a request, and reword it until the server takes it. The loop ends, since no rewording is undone."""
        dialect = known = self._dialect
        while True:
            worded = dialect.worded(request, self.settings.reasoning_tokens)
            response, body = self._post({"model": self.settings.model} | worded)
            if not response.is_success:
                complaint = "" if is_temporary(response) else body.decode(errors="replace")
                if (mended := dialect.after_refusal(complaint)) == dialect:
                    raise self._refusal(response, body)
                dialect = mended
                continue
            completion = _completion(body)
            if completion.is_cut and completion.hides_reasoning and not dialect.hides_reasoning:
                dialect = replace(dialect, hides_reasoning=True)
                continue
            if dialect != known:
                self._learn(dialect)
            return completion

    def _learn(self, dialect: Dialect) -> None:
        with _dialects_lock:
            newly_refused, _dialects[self._served] = sorted(dialect.refused - self._dialect.refused), dialect
        for option in newly_refused:
            tell_user(f"{self.settings.model} refuses the {option} that it was given, so it uses its own.")

    def _refusal(self, response: httpx.Response, body: bytes) -> AttemptError:
        # Some servers quote the key that they refuse.
        detail = "" if response.status_code in (401, 403) else " ".join(body.decode(errors="replace").split())
        for authorization in self._headers.values():
            detail = detail.replace(authorization.removeprefix("Bearer "), MASK)
        if response.status_code == 404:
            detail = f"for {self._url.path} {detail}"
        return refused(response, detail[:_SHOWN_CHARACTERS])

    def _post(self, request: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        seconds = self.settings.timeout_seconds
        try:
            call = httpx.stream(
                "POST", self._url, json=request, headers=self._headers, timeout=seconds, verify=_tls_context()
            )
            return answer_within(seconds, call)
        except httpx.TimeoutException as error:
            raise AttemptError(f"it took more than {seconds:g} s") from error
        except httpx.HTTPError as error:
            raise AttemptError(f"it could not be reached ({type(error).__name__})") from error


def _completion(body: bytes) -> Completion:
    try:
        completion = Completion.of(body)
    except ValueError as error:
        raise AttemptError(_NO_TEXT) from error
    if completion.is_interrupted:
        raise AttemptError(f"the server broke off its reply ({completion.finish_reason})")
    return completion


def _json_within(reply: str) -> str:
    """Cut the JSON object out of a reply. Models think aloud first, and put fences or a sentence around it."""
    answer = reply.rpartition("</think>")[2]
    return answer[answer.find("{") : answer.rfind("}") + 1]
