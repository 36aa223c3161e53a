"""BrowseComp's encrypted CSV. Its authors ask that the plain text not be republished, so it stays in memory."""

import base64
import csv
import hashlib
from itertools import cycle
from pathlib import Path

from ratchet.envs.base import SPLITS, Split
from ratchet.envs.searchqa.questions import Question, QuestionSets
from ratchet.errors import RatchetError
from ratchet.files import opened_text
from ratchet.seeds import generator

# Of the questions that are not for testing.
VALIDATION_SHARE = 0.15


def encrypted_files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("[!.]*.csv"))


def decrypt(ciphertext: str, canary: str) -> str:
    key = hashlib.sha256(canary.encode()).digest()
    return bytes(byte ^ mask for byte, mask in zip(base64.b64decode(ciphertext, validate=True), cycle(key))).decode()


def load_encrypted(folder: Path, test_share: float) -> QuestionSets:
    sets: QuestionSets = {split: {} for split in SPLITS}
    for path in encrypted_files(folder):
        for question in _read(path):
            sets[_split_of(question.id, test_share)][f"{path.stem}/{question.id}"] = question
    return sets


def _split_of(question_id: str, test_share: float) -> Split:
    draw = generator("browsecomp split", question_id).random()
    return (
        "test" if draw < test_share else "train" if (1 - draw) > VALIDATION_SHARE * (1 - test_share) else "validation"
    )


def _read(path: Path) -> list[Question]:
    questions = []
    with opened_text(path) as file:
        reader = csv.DictReader(file)
        reader.fieldnames = [name.strip().lower().replace("question", "problem") for name in reader.fieldnames or ()]
        if missing := {"problem", "answer", "canary"} - set(reader.fieldnames):
            raise RatchetError(f"{path} lacks the columns {', '.join(sorted(missing))}. They must be parted by commas.")
        try:
            for row in (row for row in reader if any(str(cell or "").strip() for cell in row.values())):
                problem, answer = (
                    decrypt(row[column].strip(), row["canary"].strip()) for column in ("problem", "answer")
                )
                # From the ciphertext, so that an id survives a change of row order and gives nothing away.
                row_id = hashlib.sha256(row["problem"].strip().encode()).hexdigest()[:12]
                questions.append(Question(id=row_id, question=problem, golden_answers=(answer,)))
        except (ValueError, AttributeError, csv.Error):
            # Without the cause, which may quote plain text.
            raise RatchetError(f"{path}, line {reader.line_num}: it does not decrypt with its canary.") from None
    if not questions:
        raise RatchetError(f"{path} holds no questions.")
    return questions
