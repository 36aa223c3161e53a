"""What the clients of retrievers, search engines and language models share."""

import re
import time
from contextlib import AbstractContextManager
from email.utils import mktime_tz, parsedate_tz

import httpx

MAX_PAUSE_SECONDS = 60


def answer_within(seconds: float, call: AbstractContextManager[httpx.Response]) -> tuple[httpx.Response, bytes]:
    """Of a streaming call. httpx times each read apart, so an answer that trickles in would never time out."""
    deadline, body = time.monotonic() + seconds, bytearray()
    with call as response:
        for chunk in response.iter_bytes():
            body += chunk
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("")
    return response, bytes(body)


def may_pass(refusal: httpx.Response) -> bool:
    passing = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
    return refusal.is_server_error or refusal.status_code in passing


def asked_pause(refusal: httpx.Response) -> float | None:
    """Retry-After is a number of seconds, or a date."""
    asked = refusal.headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return float(asked)
    try:
        return max(mktime_tz(date) - time.time(), 0) if (date := parsedate_tz(asked)) else None
    except (ValueError, OverflowError):
        return None
