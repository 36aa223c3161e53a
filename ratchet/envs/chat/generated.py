"""Rows from one of reasoning-gym's generators, which also scores the replies."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field, JsonValue, model_validator

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings
from ratchet.envs.boxed_answers import marked_answer
from ratchet.envs.chat.sources import SourceRow


class GeneratorSettings(Settings):
    name: str
    """The generator's name in reasoning-gym, such as chain_sum. `reasoning_gym: NAME` is short for this."""
    size: int = Field(default=2000, ge=3, le=1_000_000)
    """Number of questions to draw. One that comes twice is kept once."""
    seed: int = 0
    """The seed of the questions, which does not follow the run's."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The generator's own settings, such as {max_terms: 3}."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, written: Any) -> Any:
        return {"name": written} if isinstance(written, str) else written


class QuestionGenerator:
    def __init__(self, settings: GeneratorSettings) -> None:
        from reasoning_gym import create_dataset

        try:
            self._generator = create_dataset(settings.name, size=settings.size, seed=settings.seed, **settings.options)
        except (ValueError, TypeError, AssertionError) as error:
            raise RatchetError(f"reasoning-gym cannot make {settings.name}: {error}.") from error
        # The entries stay out of the rows, since their metadata may hold objects that have no stable text.
        self._name, self._entries = settings.name, {entry["question"]: entry for entry in self._generator}

    def rows(self) -> Iterator[SourceRow]:
        for number, (question, entry) in enumerate(self._entries.items(), start=1):
            yield SourceRow(f"{self._name}, question {number}", {"prompt": question, "answer": entry["answer"]})

    def score(self, row: Mapping[str, Any], reply: str) -> float:
        return float(self._generator.score_answer(marked_answer(reply).strip(), self._entries[row["prompt"]]))
