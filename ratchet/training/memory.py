"""memory.json: rollouts kept from each environment's last stage, to measure forgetting and to counter it."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ratchet.storage.files import up_to
from ratchet.storage.versions import VERSIONS
from ratchet.training.samples import Row, TaughtRow, TopTokens

MEMORY_FILE = "memory.json"
_TOKEN, _LOG_PROB = np.dtype("<i4"), np.dtype("<f4")


class StoredLesson(BaseModel):
    """A row, with the tokens that a policy found likeliest at each of its targets."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    row: Row
    tokens: bytes
    log_probs: bytes

    @classmethod
    def of(cls, row: Row, top: TopTokens) -> Self:
        return cls(
            row=row, tokens=top.tokens.astype(_TOKEN).tobytes(), log_probs=top.log_probs.astype(_LOG_PROB).tobytes()
        )

    def taught(self) -> TaughtRow:
        shape = (len(self.row.positions), -1)
        tokens, log_probs = np.frombuffer(self.tokens, _TOKEN), np.frombuffer(self.log_probs, _LOG_PROB)
        return TaughtRow.of(self.row, TopTokens(tokens.reshape(shape), log_probs.reshape(shape)))


class EnvMemory(BaseModel):
    """Rows of training episodes, newest first. After the stage, they carry its final policy's log-probabilities."""

    successes: Sequence[Row] = ()
    probes: Sequence[Row] = ()
    """Rows for measuring drift. They come from won and lost episodes alike, to be a fair sample of the policy."""
    lessons: Sequence[StoredLesson] = ()
    """Further rows of won and lost episodes, for distillation. The probes are not among them."""

    def taught_rows(self) -> list[TaughtRow]:
        """Without lessons, the won rows teach the one thing that is known of them: their own tokens' probabilities."""
        return [lesson.taught() for lesson in self.lessons] or list(map(_taught_by_own_tokens, self.successes))


def _taught_by_own_tokens(row: Row) -> TaughtRow:
    tokens = np.array([[row.tokens[position]] for position in row.positions], np.int32)
    return TaughtRow.of(row, TopTokens(tokens, np.array(row.sampled_log_probs, np.float32)[:, None]))


class Level(BaseModel):
    """What an agent achieved on an environment's validation tasks or on a probe, which later stages are held to."""

    conditions: str
    """A hash of how it was measured. Under other conditions it is measured again."""
    values: dict[str, float]
    """By task or item."""


class Memory(BaseModel):
    version: Annotated[int, up_to(VERSIONS[MEMORY_FILE])] = VERSIONS[MEMORY_FILE]
    envs: dict[str, EnvMemory] = Field(default_factory=dict)
    levels: dict[str, Level] = Field(default_factory=dict)
