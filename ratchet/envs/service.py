"""Calls to a JSON service that the user has named, such as a retriever."""

import json
import os
import time
from collections.abc import Callable
from netrc import NetrcParseError
from typing import Any, TypeVar

import httpx

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.common.http_calls import MAX_PAUSE_SECONDS, answer_within, asked_pause, may_pass

ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.5
Answer = TypeVar("Answer")


class NoAnswerError(Exception):
    """For `read` to raise where the service reports its own failure in an answer that is well formed."""


def _logins() -> httpx.Auth | None:
    """A password cannot be part of the address, which is stored with the results."""
    if not (file := os.environ.get("NETRC")):
        return None
    try:
        return httpx.NetRCAuth(file)
    except OSError as error:
        raise RatchetError(f"Cannot read {file}, which NETRC names: {error.strerror}.") from error
    except NetrcParseError as error:
        raise RatchetError(f"{file}, line {error.lineno}: not a netrc file.") from None


class JsonService:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._url, self._seconds = httpx.URL(url), timeout_seconds
        self._client = httpx.Client(timeout=timeout_seconds, follow_redirects=True, auth=_logins())

    def ask(self, read: Callable[[Any], Answer], method: str, **request: Any) -> Answer:
        """A failure is the environment's fault, not the agent's. Its message never holds the query."""
        # httpx would put `params` in place of the parameters that the user wrote into the address.
        url = self._url.copy_merge_params(request.pop("params")) if "params" in request else self._url
        for attempt in range(1, ATTEMPTS + 1):
            pause = None
            try:
                response, body = answer_within(self._seconds, self._client.stream(method, url, **request))
                if response.is_success:
                    return read(json.loads(body))
                problem = f"it answered {response.status_code} {response.reason_phrase}"
                if not may_pass(response):
                    break
                pause = asked_pause(response)
            except NoAnswerError as error:
                problem = str(error)
            except httpx.HTTPError as error:
                problem = type(error).__name__
            except (ValueError, LookupError, TypeError):
                problem = "its answer does not have the expected form"
                break
            if attempt < ATTEMPTS:
                time.sleep(attempt * FIRST_PAUSE_SECONDS if pause is None else min(pause, MAX_PAUSE_SECONDS))
        raise EnvironmentFaultError(f"The service at {self._url.netloc.decode()}{self._url.path} failed: {problem}.")

    def close(self) -> None:
        self._client.close()
