"""Reads the questions of one file: a table such as FlashRAG's JSONL, or Search-R1's parquet."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, field_validator

from ratchet.common.errors import RatchetError
from ratchet.envs.searchqa.corpus import Passage
from ratchet.envs.searchqa.matching import is_match, normalise
from ratchet.storage.files import first_problem
from ratchet.storage.tables import read_table


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    question: str = Field(min_length=1)
    golden_answers: tuple[str, ...] = Field(min_length=1)

    def is_answered_by(self, answer: str) -> bool:
        return any(is_match(answer, golden) for golden in self.golden_answers)

    def answer_in(self, passages: Iterable[Passage]) -> str | None:
        read = f" {normalise(' '.join(passage.contents for passage in passages))} "
        return next((answer for answer in self.golden_answers if f" {normalise(answer)} " in read), None)


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: str | None = None
    question: str = Field(min_length=1)
    golden_answers: tuple[str, ...] = Field(
        min_length=1, validation_alias=AliasChoices("golden_answers", "golden answers", "answers", "answer")
    )

    @field_validator("golden_answers", mode="before")
    @classmethod
    def _one_or_several(cls, written: object) -> object:
        """A spreadsheet's cell holds one answer, or a list as JSON or pandas writes it."""
        if not isinstance(written, str | int | float):
            return written
        # A column of numbers is often saved with 14 as 14.0.
        if re.fullmatch(r"-?\d+\.0+", cell := str(written).strip()):
            return [cell.partition(".")[0], cell]
        if not re.fullmatch(r"""\[\s*(["'\d].*)?\]""", cell, re.DOTALL):
            return [cell]
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            # Python would join the answers of NumPy's ['one' 'two'] into one, which then has another spelling.
            if repr(answers := ast.literal_eval(cell)).replace(" ", "") == cell.replace(" ", ""):
                return answers
        raise ValueError('write several answers as ["one", "two"]')


def read_questions(path: Path, set_name: str) -> list[tuple[str, Question]]:
    """Each question comes with the name of its set, which a parquet file may give row by row."""
    if path.suffix.lower() == ".parquet":
        if not (rows := list(_read_parquet(path, set_name))):
            raise RatchetError(f"{path} holds no questions.")
        return rows
    return [
        (set_name, Question(id=row.id or str(number), question=row.question, golden_answers=row.golden_answers))
        for number, row in enumerate(read_table(path, _Row, "questions"))
    ]


def _read_parquet(path: Path, set_name: str) -> Iterator[tuple[str, Question]]:
    from pyarrow import ArrowException, parquet

    try:
        rows = parquet.read_table(path).to_pylist()
    except (ArrowException, OSError) as error:
        raise RatchetError(f"{path} is not a parquet file: {error}") from error
    for number, row in enumerate(rows):
        try:
            yield row.get("data_source") or set_name, _parquet_question(row, number)
        except ValidationError as error:
            raise RatchetError(f"{path}, row {number + 1}: {first_problem(error)}.") from error
        except (KeyError, TypeError, IndexError) as error:
            raise RatchetError(f"{path}, row {number + 1}: not in Search-R1's schema ({error} is missing).") from error


def _parquet_question(row: dict[str, Any], number: int) -> Question:
    return Question(
        id=str(number) if row.get("id") is None else row["id"],
        question=row.get("question") or row["prompt"][-1]["content"].rpartition("Question:")[2].strip(),
        golden_answers=row.get("golden_answers") or row["reward_model"]["ground_truth"]["target"],
    )
