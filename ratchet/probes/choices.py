"""Multiple-choice questions, scored by which choice the model finds likeliest as its answer."""

from itertools import islice
from string import ascii_lowercase
from typing import Any, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from ratchet.probes.base import FileProbeSettings, ProbeContext
from ratchet.probes.questions import QuestionItem
from ratchet.probes.readings import ProbeReading
from ratchet.storage.store import fingerprint
from ratchet.storage.tables import read_table
from ratchet.training.samples import Row, text_row


class ChoiceQuestion(QuestionItem):
    choices: tuple[str, ...] = Field(min_length=2)
    answer: StrictInt | str
    """The correct choice, given as its text, its letter, or its index from 0."""

    @model_validator(mode="before")
    @classmethod
    def _from_lettered_columns(cls, row: dict[str, Any]) -> dict[str, Any]:
        letters = [letter for letter in ascii_lowercase if letter in row]
        if "choices" in row or not letters:
            return row
        if "".join(letters) != ascii_lowercase[: len(letters)]:
            raise ValueError("its choices must fill the columns A, B, C and so on without a gap")
        return row | {"choices": [row[letter] for letter in letters]}

    @model_validator(mode="before")
    @classmethod
    def _is_a_place_or_a_choice(cls, row: dict[str, Any]) -> dict[str, Any]:
        answer, choices = row.get("answer"), row.get("choices")
        is_among_numbers = isinstance(answer, int) and isinstance(choices, list) and answer in choices
        if is_among_numbers and row["choices"].index(answer) != answer:
            raise ValueError(
                f"the answer {answer} could be a choice or a place. Put a choice in quotes, or use a letter"
            )
        return row

    @field_validator("choices")
    @classmethod
    def _are_not_empty(cls, choices: tuple[str, ...]) -> tuple[str, ...]:
        if not all(choices):
            raise ValueError("one of them is empty")
        return choices

    @model_validator(mode="after")
    def _names_one_choice(self) -> Self:
        if len(named := self.right_choices()) != 1:
            problem = "could mean several choices" if named else "is no choice's text or letter, nor its place from 0"
            raise ValueError(f"the answer {self.answer!r} {problem}")
        return self

    def right_choices(self) -> set[str]:
        if isinstance(self.answer, int):
            return {choice for place, choice in enumerate(self.choices) if place == self.answer}
        by_letter = dict(zip(ascii_lowercase, self.choices, strict=False)).get(self.answer.lower())
        by_text = {self.answer} & {*self.choices} or {one for one in self.choices if one.lower() == self.answer.lower()}
        by_place = {choice for place, choice in enumerate(self.choices) if str(place) == self.answer}
        return by_text | ({by_letter} if by_letter else set()) or by_place


class ChoicesProbeSettings(FileProbeSettings):
    measure = "accuracy"

    kind: Literal["choices"] = "choices"

    def check(self) -> None:
        read_table(self.file, ChoiceQuestion)

    def take(self, context: ProbeContext) -> ProbeReading:
        listed = self.sample_of(read_table(self.file, ChoiceQuestion))
        questions, items = context.unprotected(self.title, listed, lambda one: one.question), {}
        rows = [_choice_row(context, one.question, choice) for one in questions for choice in one.choices]
        scores = iter(context.model.score(rows))
        for one in questions:
            # Normalised by length in characters, or the shortest choice would win for having the fewest tokens.
            scored = zip(one.choices, islice(scores, len(one.choices)), strict=True)
            chosen = max((sum(log_probs) / len(choice), choice) for choice, log_probs in scored)[1]
            key = fingerprint([one.question, one.choices])[:16]
            items[key] = (float(chosen in one.right_choices()), 1)
        return ProbeReading(measure="accuracy", items=items, left_out=len(listed) - len(questions))


def _choice_row(context: ProbeContext, question: str, choice: str) -> Row:
    codec = context.model.codec
    answer = codec.encode(choice if codec.has_template else f" {choice}")
    return text_row(context.asking(question, len(answer)), answer)
