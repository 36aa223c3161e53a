"""memory.json: rollouts kept from each environment's last stage, to measure forgetting and to counter it."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from ratchet.storage.files import up_to
from ratchet.storage.versions import VERSIONS
from ratchet.training.samples import Row

MEMORY_FILE = "memory.json"


class EnvMemory(BaseModel):
    """Rows of training episodes, newest first. After the stage, they carry its final policy's log-probabilities."""

    successes: Sequence[Row] = ()
    probes: Sequence[Row] = ()
    """Rows for measuring drift. They come from won and lost episodes alike, to be a fair sample of the policy."""


class Memory(BaseModel):
    version: Annotated[int, up_to(VERSIONS[MEMORY_FILE])] = VERSIONS[MEMORY_FILE]
    envs: dict[str, EnvMemory] = Field(default_factory=dict)
