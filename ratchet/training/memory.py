"""memory.json: what is kept of each environment's last stage, to see forgetting and to act on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from ratchet.storage.files import read_model, up_to
from ratchet.storage.versions import VERSIONS
from ratchet.training.samples import Row

FORMAT_VERSION = VERSIONS["memory.json"]
MEMORY_FILE = "memory.json"


class EnvMemory(BaseModel):
    """Rows of training episodes, newest first. Once the stage is over, they carry its final log-probabilities."""

    successes: Sequence[Row] = ()
    probes: Sequence[Row] = ()
    """Taken whatever their outcome, so that they are a fair sample of the policy."""


class Memory(BaseModel):
    version: Annotated[int, up_to(FORMAT_VERSION)] = FORMAT_VERSION
    envs: dict[str, EnvMemory] = Field(default_factory=dict)


def read_memory(path: Path) -> Memory:
    return read_model(path, Memory)
