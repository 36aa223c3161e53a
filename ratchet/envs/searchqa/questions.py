"""Question sets, as FlashRAG's JSONL or Search-R1's parquet."""

import re
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ratchet.envs.base import SPLITS, Split
from ratchet.envs.searchqa.corpus import Passage
from ratchet.errors import RatchetError
from ratchet.files import first_problem, read_records
from ratchet.seeds import derive_seed

VALIDATION_PERCENT = 10
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_FILE_STEMS = ("train", "validation", "dev", "test")


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    question: str = Field(min_length=1)
    golden_answers: tuple[str, ...] = Field(min_length=1)

    def is_answered_by(self, answer: str) -> bool:
        return normalise(answer) in map(normalise, self.golden_answers)

    def answer_in(self, passages: Iterable[Passage]) -> str | None:
        read = f" {normalise(' '.join(passage.contents for passage in passages))} "
        return next((answer for answer in self.golden_answers if f" {normalise(answer)} " in read), None)


QuestionSets = dict[Split, dict[str, Question]]
"""By split, and then by task id."""


def normalise(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


def question_files(folder: Path) -> list[Path]:
    """Parquet counts only where there is no JSONL, since a folder with both holds the same questions twice."""
    for suffix in ("jsonl", "parquet"):
        if files := sorted(path for stem in _FILE_STEMS for path in folder.rglob(f"{stem}.{suffix}")):
            return files
    return []


def load_questions(folder: Path) -> QuestionSets:
    files = question_files(folder)
    if not files:
        raise RatchetError(f"{folder} has no questions. Ratchet looks for train and test files, as .jsonl or .parquet.")
    sets: QuestionSets = {split: {} for split in SPLITS}
    seen = set()
    for path in files:
        if not (rows := list(_read(path, folder))):
            raise RatchetError(f"{path} holds no questions.")
        for set_name, question in rows:
            task_id = f"{set_name}/{path.stem}/{question.id}"
            if task_id in seen:
                raise RatchetError(f"{path}: the id {question.id!r} is used twice.")
            seen.add(task_id)
            sets[_split_of(path, task_id, files)][task_id] = question
    return sets


def _split_of(path: Path, task_id: str, files: list[Path]) -> Split:
    has_test = path.with_stem("test") in files
    if path.stem == "train":
        has_validation = path.with_stem("validation") in files or (has_test and path.with_stem("dev") in files)
        held_out = not has_validation and derive_seed("question split", task_id) % 100 < VALIDATION_PERCENT
        return "validation" if held_out else "train"
    # Sets such as HotpotQA keep their test answers secret, and papers report on dev.
    return "test" if path.stem == "test" or (path.stem == "dev" and not has_test) else "validation"


def _read(path: Path, folder: Path) -> Iterable[tuple[str, Question]]:
    set_name = "questions" if path.parent == folder else path.parent.name
    if path.suffix == ".parquet":
        return _read_parquet(path, set_name)
    return ((set_name, question) for question in read_records(path, TypeAdapter(Question)))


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
