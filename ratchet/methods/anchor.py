"""The anchor: every optimiser step also distils the base model, on text that the base wrote."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ratchet.common.errors import RatchetError
from ratchet.common.seeds import generator, shuffled
from ratchet.common.settings import Settings
from ratchet.common.stopwatch import spending
from ratchet.storage.files import read_text
from ratchet.storage.tables import read_table
from ratchet.training.distillation import distillation_samples
from ratchet.training.samples import Row, Sample
from ratchet.training.stage import Stage, Step


class _PromptRow(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    prompt: str = Field(min_length=1, validation_alias=AliasChoices("prompt", "question", "text"))


class AnchorSettings(Settings):
    weight: PositiveFloat = 1.0
    """The weight of the divergence from the base, which is a mean over tokens."""
    rows: PositiveInt = 8
    """How many of the base's samples each optimiser step trains on."""
    samples: NonNegativeInt = 1024
    """How many samples the base writes on subjects of its own choice."""
    prompts: Path | None = None
    """A file of your own prompts. The base answers each once, and those answers are protected too."""
    tokens: int = Field(default=96, ge=2)
    """The most tokens that the base writes in one sample."""
    top_k: PositiveInt = 64
    """How many of the base's likeliest tokens are stored for each position of a sample."""
    steering_rows: NonNegativeInt = 0
    """With Muon, the updates avoid what would change this many samples, and as many wins of each earlier stage."""

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.samples or self.prompts):
            raise ValueError("with no samples and no prompts it protects nothing. To turn it off, set it to null")
        return self

    def read_prompts(self) -> list[str]:
        if self.prompts is None:
            return []
        if self.prompts.suffix.lower() != ".txt":
            return [row.prompt for row in read_table(self.prompts, _PromptRow)]
        if lines := list(filter(None, map(str.strip, read_text(self.prompts).splitlines()))):
            return lines
        raise RatchetError(f"{self.prompts} holds no prompts.")


def steer(settings: AnchorSettings, stage: Stage) -> None:
    if settings.steering_rows:
        stage.note("measuring what the updates are to avoid")
        sources: list[Sequence[Row]] = [stage.base_samples, *(memory.successes for memory in stage.memory.values())]
        count = settings.steering_rows
        with spending("update"):
            stage.learner.steer_around([row for rows in sources for row in shuffled(rows, "steering")[:count]])


def anchor_samples(settings: AnchorSettings, stage: Stage, step: Step) -> list[Sample]:
    """Draw `settings.rows` of the base's samples for each mini-batch that the step's other samples fill."""
    count = settings.rows * math.ceil(len(step.samples) / stage.settings.minibatch_rows)
    pool = list(stage.base_samples) * math.ceil(count / len(stage.base_samples))
    rows = generator(stage.seed, stage.name, stage.env_name, step.number, "anchor").sample(pool, count)
    return distillation_samples("anchor", rows, settings.weight)
