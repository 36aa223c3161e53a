"""The settings that all kinds of probe share, and the model and samples that a probe is given."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import Field, NonNegativeFloat, field_validator

from ratchet.common.errors import RatchetError
from ratchet.common.seeds import shuffled
from ratchet.common.settings import Settings
from ratchet.probes.readings import Measure, ProbeReading
from ratchet.prompts.codec import Tokens
from ratchet.training.base_samples import BaseSample
from ratchet.training.ports import FrozenModel

Item = TypeVar("Item")
LOSS_TOLERANCE_SHARE, ACCURACY_TOLERANCE = 0.1, 0.05
# A shorter prompt, such as "What is the", begins many items without giving any of them away.
_LEAST_TELLING_WORDS = 8
# Chinese and Japanese put no spaces between words, so each of their characters stands as one.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:\+\+|#)?"
# A number keeps its sign and its decimals, so that neither -5 nor 2.5 contains 5.
_NUMBER = r"(?:(?<!\w)-)?\d+(?:\.\d+)*(?![a-z\d])"
_THOUSANDS_COMMA = r"(?<=\d),(?=\d{3}(?!\d))"


def words(text: str) -> str:
    """Normalise text to lower-case words with a space on either side, so that `in` matches whole words only."""
    found = re.findall(f"{_NUMBER}|{_WORD}", re.sub(_THOUSANDS_COMMA, "", text.casefold()))
    return f" {' '.join(found)} "


@dataclass(frozen=True)
class ProbeContext:
    model: FrozenModel
    held_out: Sequence[BaseSample]
    """Samples that the base model wrote, and that nothing trains on."""
    protecting: Sequence[BaseSample]
    """Samples that the base model wrote, and that retention trains on."""

    def unprotected(self, probe: str, items: Sequence[Item], text_of: Callable[[Item], str]) -> list[Item]:
        """Drop the items whose text retention trains on, since they would measure only what was rehearsed."""
        if kept := [item for item in items if not self._is_protected(words(text_of(item)))]:
            return kept
        raise RatchetError(
            f"The anchor trains on every item of the probe {probe}, so none is left to measure with. Give the probe "
            "other text than method.retention.anchor.prompts has."
        )

    def _is_protected(self, item: str) -> bool:
        return bool(item.strip()) and (item in self._protected_text or any(one in item for one in self._long_prompts))

    @cached_property
    def _protected_text(self) -> str:
        return "\n".join(words(f"{sample.prompt} {sample.text}") for sample in self.protecting)

    @cached_property
    def _long_prompts(self) -> set[str]:
        prompts = {words(sample.prompt) for sample in self.protecting}
        return {prompt for prompt in prompts if len(prompt.split()) >= _LEAST_TELLING_WORDS}

    def asking(self, question: str, reply_tokens: int) -> Tokens:
        """Build a question's prompt: in the chat template if there is one, or else as plain text to continue."""
        codec = self.model.codec
        if codec.has_template:
            prompt = codec.opening + codec.encode(question) + codec.to_reply
        else:
            prompt = codec.text_opening + codec.encode(f"Question: {question}\nAnswer:")
        if len(prompt) + reply_tokens > codec.context_length:
            raise RatchetError(
                f"The probe's question {question[:60]!r} and its answer do not fit the model's context of "
                f"{codec.context_length} tokens."
            )
        return prompt


class ProbeSettings(Settings):
    resource_keys = ("tolerance",)
    measure: ClassVar[Measure]

    kind: str
    name: str | None = Field(default=None, min_length=1, max_length=100)
    """The probe's name in the results. By default it is the name of its file, its lm-eval task or its kind."""
    tolerance: NonNegativeFloat | None = None
    """How much worse than the base model an agent may score. For a loss it is in nats, by default a tenth of the base
    model's loss. For an accuracy it is a share, by default 0.05."""

    @field_validator("tolerance")
    @classmethod
    def _can_be_passed(cls, tolerance: float | None) -> float | None:
        if cls.measure == "accuracy" and tolerance is not None and tolerance >= 1:
            raise ValueError("that of an accuracy is a share below 1, so 5 points are written 0.05")
        return tolerance

    @property
    def title(self) -> str:
        return self.name or self.kind

    def allowed_change(self, base_value: float) -> float:
        if self.tolerance is not None:
            return self.tolerance
        return LOSS_TOLERANCE_SHARE * base_value if self.measure == "loss" else ACCURACY_TOLERANCE

    def check(self) -> None:
        """Raise RatchetError for a fault that can be found before any model is loaded."""

    @abstractmethod
    def take(self, context: ProbeContext) -> ProbeReading: ...


class FileProbeSettings(ProbeSettings):
    file: Path
    """The file of the probe's items, as JSONL, a JSON list, CSV or TSV. A `text` probe also takes a .txt file."""
    limit: int | None = Field(default=None, ge=1)
    """Number of items to measure, as a fixed random sample of the file. With null, all are measured."""

    @property
    def title(self) -> str:
        return self.name or self.file.stem

    def sample_of(self, items: Sequence[Item]) -> list[Item]:
        return shuffled(items, "probe")[: self.limit]
