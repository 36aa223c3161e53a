"""The retry loop and the time limit that the clients of retrievers, language models and vLLM servers share."""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import httpx

MAX_PAUSE_SECONDS = 60
Result = TypeVar("Result")


class AttemptError(Exception):
    """One attempt failed. `final` says that another cannot help, and `pause` replaces the usual wait before it."""

    def __init__(self, problem: str, final: bool = False, pause: float | None = None) -> None:
        super().__init__(problem)
        self.final, self.pause, self.number = final, pause, 0


def with_retries(attempt: Callable[[], Result], attempts: int, first_pause: float) -> Result:
    """Try again after an AttemptError, with pauses that double. The last one is raised with its attempt's `number`."""
    number = 1
    while True:
        try:
            return attempt()
        except AttemptError as error:
            if error.final or number == attempts:
                error.number = number
                raise
            time.sleep(min(first_pause * 2 ** (number - 1) if error.pause is None else error.pause, MAX_PAUSE_SECONDS))
        number += 1


def answer_within(seconds: float, call: AbstractContextManager[httpx.Response]) -> tuple[httpx.Response, bytes]:
    """Read a streamed answer by a deadline. httpx times each read apart, so a trickle would never time out."""
    deadline, body = time.monotonic() + seconds, bytearray()
    with call as response:
        for chunk in response.iter_bytes():
            body += chunk
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("")
    return response, bytes(body)


def is_temporary(refusal: httpx.Response) -> bool:
    return refusal.is_server_error or refusal.status_code in (408, 429)


def refused(response: httpx.Response, detail: str = "") -> AttemptError:
    problem = f"it answered {response.status_code} {response.reason_phrase} {detail}".strip()
    return AttemptError(problem, final=not is_temporary(response), pause=asked_pause(response))


def asked_pause(refusal: httpx.Response) -> float | None:
    """Return the seconds to wait by the Retry-After header, which holds a number or a date."""
    asked = refusal.headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return float(asked)
    try:
        return max(mktime_tz(date) - time.time(), 0) if (date := parsedate_tz(asked)) else None
    except (ValueError, OverflowError):
        return None
