"""How a served model wants to be asked. A deployment may have any name, so this is learnt from the server's answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

_UNSUPPORTED = re.compile(r"(?i)unsupported|not support|deprecated")
_LARGEST_LIMIT = re.compile(r"at most (\d+) completion tokens")
_OPTIONAL = ("temperature", "seed")


@dataclass(frozen=True)
class Dialect:
    """How requests are worded for a server. The default is `max_tokens`, since some ignore `max_completion_tokens`."""

    limit_key: str = "max_tokens"
    hides_reasoning: bool = False
    """Whether the limit also counts reasoning that the reply does not show."""
    largest_limit: int | None = None
    refused: frozenset[str] = frozenset()
    """The options that are left out of requests."""
    schema_stops_thinking: bool = False

    def limit(self, reply_tokens: int, reasoning_tokens: int) -> int:
        wanted = reply_tokens + reasoning_tokens * self.hides_reasoning
        return min(wanted, self.largest_limit or wanted)

    def worded(self, request: Mapping[str, Any], reasoning_tokens: int) -> dict[str, Any]:
        kept = {key: value for key, value in request.items() if key not in {"max_tokens", *self.refused}}
        return kept | {self.limit_key: self.limit(request["max_tokens"], reasoning_tokens)}

    def after_refusal(self, complaint: str) -> Self:
        """Return a dialect that avoids what the server complains of, or an equal one if the fault lies elsewhere."""
        if largest := _LARGEST_LIMIT.search(complaint):
            allowed = int(largest[1])
            return replace(self, largest_limit=min(allowed, self.largest_limit or allowed))
        if not _UNSUPPORTED.search(complaint):
            return self
        named = set(re.findall(r"\w+", complaint))
        mended = replace(self, refused=self.refused | named.intersection(_OPTIONAL))
        if "max_tokens" in named:
            return replace(mended, limit_key="max_completion_tokens", hides_reasoning=True)
        return mended
