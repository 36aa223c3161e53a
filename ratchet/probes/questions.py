"""A probe of questions that the model answers in its own words."""

from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt, field_validator

from ratchet.probes.base import FileProbeSettings, ProbeContext, words
from ratchet.probes.readings import ProbeReading
from ratchet.storage.store import fingerprint
from ratchet.storage.tables import read_table
from ratchet.training.ports import Request


class QuestionItem(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    question: str = Field(min_length=1, validation_alias=AliasChoices("question", "prompt"))


class OpenQuestion(QuestionItem):
    answer: tuple[str, ...] = Field(min_length=1, validation_alias=AliasChoices("answer", "answers", "golden_answers"))
    """The accepted answers. A reply needs to match only one of them."""

    @field_validator("answer", mode="before")
    @classmethod
    def _one_or_several(cls, written: Any) -> Any:
        return written if isinstance(written, list) else [written]

    @field_validator("answer")
    @classmethod
    def _can_be_matched(cls, answers: tuple[str, ...]) -> tuple[str, ...]:
        if matchable := tuple(answer for answer in answers if words(answer).strip()):
            return matchable
        raise ValueError("it needs a letter or a digit")

    def is_answered_by(self, reply: str, match: Literal["contains", "exact"]) -> bool:
        said = words(reply)
        return any(answer == said if match == "exact" else answer in said for answer in map(words, self.answer))


class QuestionsProbeSettings(FileProbeSettings):
    measure = "accuracy"

    kind: Literal["questions"] = "questions"
    match: Literal["contains", "exact"] = "contains"
    """Whether a correct reply must contain the answer or equal it. Case and punctuation are ignored."""
    max_reply_tokens: PositiveInt = 32
    """Maximum number of tokens in a reply. A model that thinks before it answers needs more."""

    def check(self) -> None:
        read_table(self.file, OpenQuestion)

    def take(self, context: ProbeContext) -> ProbeReading:
        model, listed = context.model, self.sample_of(read_table(self.file, OpenQuestion))
        questions, items = context.unprotected(self.title, listed, lambda one: one.question), {}
        for first in range(0, len(questions), model.width):
            batch = questions[first : first + model.width]
            prompts = [context.asking(one.question, self.max_reply_tokens) for one in batch]
            requests = [Request(slot, prompt, None, self.max_reply_tokens, 0) for slot, prompt in enumerate(prompts)]
            for one, reply in zip(batch, model.sample(requests, 0.0), strict=True):
                text = model.codec.decode([token for token in reply.tokens if token not in model.codec.stops])
                # A chat model may think aloud first, and a plain one goes on to make up further questions.
                said = text.rpartition("</think>")[2] if model.codec.has_template else text.strip().partition("\n")[0]
                items[fingerprint(one)[:16]] = (float(one.is_answered_by(said, self.match)), 1)
        model.reset()
        return ProbeReading(measure="accuracy", items=items, left_out=len(listed) - len(questions))
