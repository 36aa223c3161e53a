"""Calls to a JSON service that the user has named, such as a retriever."""

import json
import os
from collections.abc import Callable
from netrc import NetrcParseError
from typing import Any, TypeVar

import httpx

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.common.http_calls import AttemptError, answer_within, refused, with_retries

ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.5
Answer = TypeVar("Answer")


def _logins() -> httpx.Auth | None:
    """Read logins from the file that NETRC names. The address is stored with the results, so it cannot hold them."""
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
        """`read` may raise AttemptError. A lasting failure is a fault, whose message never holds the query."""
        # httpx would put `params` in place of the parameters that the user wrote into the address.
        url = self._url.copy_merge_params(request.pop("params")) if "params" in request else self._url

        def attempt() -> Answer:
            try:
                response, body = answer_within(self._seconds, self._client.stream(method, url, **request))
                if not response.is_success:
                    raise refused(response)
                return read(json.loads(body))
            except httpx.HTTPError as error:
                raise AttemptError(type(error).__name__) from error
            except (ValueError, LookupError, TypeError) as error:
                raise AttemptError("its answer does not have the expected form", final=True) from error

        try:
            return with_retries(attempt, ATTEMPTS, FIRST_PAUSE_SECONDS)
        except AttemptError as error:
            raise EnvironmentFaultError(f"The service at {url.netloc.decode()}{url.path} failed: {error}.") from None

    def close(self) -> None:
        self._client.close()
