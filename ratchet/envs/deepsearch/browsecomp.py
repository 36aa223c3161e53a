"""The encrypted spreadsheets of BrowseComp and BrowseComp-ZH.

Their authors ask that the plain text not be republished, so it stays in memory.
"""

import base64
import hashlib
from itertools import cycle
from pathlib import Path
from typing import Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ratchet.common.seeds import generator
from ratchet.envs.base import SPLITS, Split
from ratchet.envs.searchqa.questions import Question, QuestionSets
from ratchet.envs.source_files import data_files
from ratchet.storage.tables import SPREADSHEET_SUFFIXES, column_names, read_table

# This share of the questions that are not for testing is held out for validation.
VALIDATION_SHARE = 0.15


class _EncryptedRow(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    problem: str = Field(validation_alias=AliasChoices("problem", "question"))
    answer: str
    canary: str

    @model_validator(mode="after")
    def _decrypts(self) -> Self:
        try:
            self.decrypted()
        except ValueError:
            # The cause is left out, since it may quote plain text.
            raise ValueError("it does not decrypt with its canary") from None
        return self

    def decrypted(self) -> Question:
        # The id comes from the ciphertext, so that it survives a change of row order and gives nothing away.
        row_id = hashlib.sha256(self.problem.encode()).hexdigest()[:12]
        problem, answer = (decrypt(text, self.canary) for text in (self.problem, self.answer))
        return Question(id=row_id, question=problem, golden_answers=(answer,))


def encrypted_files(folder: Path) -> list[Path]:
    spreadsheets = (path for path in data_files(folder) if path.suffix.lower() in SPREADSHEET_SUFFIXES)
    return [path for path in spreadsheets if "canary" in column_names(path)]


def decrypt(ciphertext: str, canary: str) -> str:
    key = hashlib.sha256(canary.encode()).digest()
    return bytes(byte ^ mask for byte, mask in zip(base64.b64decode(ciphertext, validate=True), cycle(key))).decode()


def load_encrypted(folder: Path, test_share: float) -> QuestionSets:
    sets: QuestionSets = {split: {} for split in SPLITS}
    for path in encrypted_files(folder):
        for question in (row.decrypted() for row in read_table(path, _EncryptedRow, "questions")):
            sets[_split_of(question.id, test_share)][f"{path.stem}/{question.id}"] = question
    return sets


def _split_of(question_id: str, test_share: float) -> Split:
    draw = generator("browsecomp split", question_id).random()
    return (
        "test" if draw < test_share else "train" if (1 - draw) > VALIDATION_SHARE * (1 - test_share) else "validation"
    )
