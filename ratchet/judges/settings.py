"""Settings of the two judges: the built-in one, and one that asks a language model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from ratchet.common.settings import Settings
from ratchet.judges.embedded import EmbeddedJudge
from ratchet.judges.llm import LlmJudge
from ratchet.judges.roles import Judge
from ratchet.llm.client import LlmClient
from ratchet.llm.settings import LlmSettings


class EmbeddedJudgeSettings(Settings):
    kind: Literal["embedded"] = "embedded"
    discoveries: NonNegativeInt = 2
    """Maximum number of actions in an episode that are credited as exploration. Two are worth one decisive action, so
    with more, exploring could earn more than winning."""

    def build(self, cache: Path, say: Callable[[str], None]) -> Judge:
        return EmbeddedJudge(self.discoveries)


class LlmJudgeSettings(LlmSettings):
    resource_keys = (*LlmSettings.resource_keys, "requests_at_once")

    kind: Literal["llm"] = "llm"
    window: NonNegativeInt = 5
    """Number of turns that the judge is shown before, and also after, the action that it judges."""
    requests_at_once: PositiveInt = 32
    """Maximum number of concurrent requests to the judge's endpoint."""
    max_tokens: PositiveInt = 4096

    def build(self, cache: Path, say: Callable[[str], None]) -> Judge:
        return LlmJudge(LlmClient(self), self.window, self.requests_at_once, cache, say)


JudgeSettings = Annotated[
    EmbeddedJudgeSettings | LlmJudgeSettings,
    Field(discriminator="kind"),
    BeforeValidator(lambda written: {"kind": "embedded"} | written if isinstance(written, dict) else written),
]
