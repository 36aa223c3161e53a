"""Reads what a server returns from /chat/completions."""

import json
from dataclasses import dataclass
from typing import Any, Self

from ratchet.prompts.replies import reasoning_in

_OUT_OF_TOKENS = ("length", "model_length", "max_tokens")
_INTERRUPTED = ("abort", "error")


@dataclass(frozen=True)
class Completion:
    content: str
    reasoning: str | None
    """What the server took out of the reply as reasoning, or None if it took out no think block."""
    reasoning_tokens: int
    finish_reason: object
    tool_calls: Any = None

    @classmethod
    def of(cls, body: bytes) -> Self:
        """Raises ValueError for anything but a chat completion."""
        try:
            answer = json.loads(body)
            choice = answer["choices"][0]
            message, details = choice["message"], (answer.get("usage") or {}).get("completion_tokens_details") or {}
            thoughts = [
                _text(one) for key in ("reasoning_content", "reasoning") if (one := message.get(key)) is not None
            ]
            return cls(
                # A reply that ran out of tokens while thinking has no content.
                _text(message.get("content") or ""),
                max(thoughts, key=len, default=None),
                int(details.get("reasoning_tokens") or 0),
                choice.get("finish_reason"),
                message.get("tool_calls"),
            )
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("not a chat completion") from error

    @property
    def is_cut(self) -> bool:
        return self.finish_reason in _OUT_OF_TOKENS

    @property
    def is_interrupted(self) -> bool:
        """Whether the server itself gave up on the reply."""
        return self.finish_reason in _INTERRUPTED

    @property
    def is_filtered(self) -> bool:
        return self.finish_reason == "content_filter"

    @property
    def hides_reasoning(self) -> bool:
        return bool(self.reasoning_tokens) and not self.reasoning

    @property
    def is_still_thinking(self) -> bool:
        return self.content.lstrip().startswith("<think>") and "</think>" not in self.content

    @property
    def shows_thinking(self) -> bool:
        thought = (self.reasoning or "").strip() or reasoning_in(self.content)
        return bool(thought or self.hides_reasoning or self.is_still_thinking)


def _text(content: Any) -> str:
    """JSON can spell half a surrogate pair, for which `encode` raises a ValueError."""
    return str(content.encode().decode())
