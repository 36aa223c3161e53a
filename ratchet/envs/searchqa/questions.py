"""Finds the question files of a folder, and divides their questions into splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.common.seeds import derive_seed
from ratchet.envs.base import SPLITS, Split
from ratchet.envs.searchqa.matching import question_key
from ratchet.envs.searchqa.question_rows import Question as Question
from ratchet.envs.searchqa.question_rows import read_questions
from ratchet.envs.source_files import data_files, left_out
from ratchet.storage.tables import TABLE_SUFFIXES

VALIDATION_PERCENT = 10
_SUFFIXES = tuple(dict.fromkeys([".jsonl", ".parquet", *TABLE_SUFFIXES]))
"""Where the same questions are there in several formats, the earliest of these is read."""
_ROLES = {name: name for name in (*SPLITS, "dev")} | {"val": "validation", "valid": "validation"}

QuestionSets = dict[Split, dict[str, Question]]
"""The questions, keyed by split and then by task id."""


def question_files(folder: Path) -> list[Path]:
    """List the question files, leaving out any whose questions are all in the same split in another format."""
    files = [path for path in data_files(folder) if path.suffix.lower() in _SUFFIXES and _role(path)]
    formats = [found for suffix in _SUFFIXES if (found := [path for path in files if path.suffix.lower() == suffix])]
    if len(formats) < 2:
        return files
    kept: list[Path] = []
    known: set[tuple[Split, str]] = set()
    for paths in formats:
        held = {path: _split_and_wording(path, files) for path in paths}
        kept += [path for path in paths if not held[path] <= known]
        known.update(*held.values())
    return sorted(kept)


def no_questions(folder: Path, also_sought: str = "") -> RatchetError:
    return RatchetError(
        f"{folder} has no questions. Ratchet looks for {also_sought}files called train, val, dev or test that end in "
        f"{', '.join(_SUFFIXES)}{left_out(folder, ())}."
    )


def load_questions(folder: Path) -> QuestionSets:
    if not (files := question_files(folder)):
        raise no_questions(folder)
    sets: QuestionSets = {split: {} for split in SPLITS}
    seen: dict[str, tuple[Path, Question]] = {}
    held_out: dict[str, bool] = {}
    for path in files:
        split = _split_of(path, files)
        has_validation = any(_split_of(other, files) == "validation" for other in files if other.parent == path.parent)
        for set_name, question in read_questions(path, "questions" if path.parent == folder else path.parent.name):
            task_id = f"{set_name}/{path.stem.lower()}/{question.id}"
            first_path, first = seen.setdefault(task_id, (path, question))
            if first is not question and (first_path == path or first != question):
                elsewhere = "" if first_path == path else f", first in {first_path}"
                raise RatchetError(f"{path}: the id {question.id!r} is used twice{elsewhere}.")
            if split == "train":
                drawn = not has_validation and derive_seed("question split", task_id) % 100 < VALIDATION_PERCENT
                # A training file may repeat a question, and every copy has to go where the first went.
                is_held_out = held_out.setdefault(question_key(question.question), drawn)
                sets["validation" if is_held_out else "train"][task_id] = question
            else:
                sets[split][task_id] = question
    return sets


def without_copies(sets: QuestionSets) -> QuestionSets:
    """A question stays only in the last split that has it, so the test split is never changed."""
    keys = {task_id: question_key(one.question) for split in SPLITS for task_id, one in sets[split].items()}
    homes: dict[str, Split] = {keys[task_id]: split for split in SPLITS for task_id in sets[split]}
    return {
        split: {task_id: one for task_id, one in sets[split].items() if homes[keys[task_id]] == split}
        for split in SPLITS
    }


def _role(path: Path) -> str | None:
    # The Hugging Face Hub numbers the parts of a split, as in train-00000-of-00002.
    return _ROLES.get(re.sub(r"-\d+-of-\d+$", "", path.stem.lower()))


def _split_of(path: Path, files: Sequence[Path]) -> Split:
    if (role := _role(path)) == "dev":
        # Sets such as HotpotQA keep their test answers secret, and papers report on dev.
        has_test = any(_role(other) == "test" for other in files if other.parent == path.parent)
        return "validation" if has_test else "test"
    return next(split for split in SPLITS if split == role)


def _split_and_wording(path: Path, files: Sequence[Path]) -> set[tuple[Split, str]]:
    split = _split_of(path, files)
    return {(split, question_key(question.question)) for _, question in read_questions(path, "")}
