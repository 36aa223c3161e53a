"""AIME 2024 and 2025: probes of whether reasoning survives training. They have no training tasks."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, field_validator

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment, EnvSettings, Observation, Session, Split, Task
from ratchet.envs.boxed_answers import final_answer, integer_in
from ratchet.envs.data import DataFolder
from ratchet.envs.source_files import data_files, left_out
from ratchet.storage.files import write_jsonl
from ratchet.storage.tables import TABLE_SUFFIXES, read_table

YEARS = ("aime24", "aime25")


class Problem(BaseModel):
    problem: str = Field(min_length=1, validation_alias=AliasChoices("problem", "question"))
    answer: int

    @field_validator("answer", mode="before")
    @classmethod
    def _without_notation(cls, written: object) -> object:
        """Some published copies write an answer with its unit, as a reply might."""
        number = integer_in(written) if isinstance(written, str) else None
        return written if number is None else number


def problem_file(folder: Path, year: str) -> Path | None:
    """Find a year's problems: a file that is named for the year, or the file `test` in a folder that is."""
    tables = (path for path in data_files(folder) if path.suffix.lower() in TABLE_SUFFIXES)
    found = (path for path in tables if (path.parent.name if path.stem == "test" else path.stem).lower() == year)
    return min(found, key=lambda path: (path.name != f"{year}.jsonl", path), default=None)


def read_problems(folder: Path, year: str) -> list[Problem]:
    if path := problem_file(folder, year):
        return read_table(path, Problem, "problems")
    raise RatchetError(f"{folder} has no problems in a file {year}.jsonl.")


def import_problems(source: Path, destination: DataFolder) -> str:
    files = {year: path for year in YEARS if (path := problem_file(source, year))}
    if not files:
        raise RatchetError(f"{source} has no problems in a file aime24.jsonl or aime25.jsonl{left_out(source, ())}.")
    counts = []
    for year, path in files.items():
        problems, copy = read_table(path, Problem, "problems"), destination.path / f"{year}.jsonl"
        if path.suffix == copy.suffix:
            shutil.copyfile(path, copy)
        else:
            write_jsonl(copy, problems)
        counts.append(f"{len(problems)} problems of {year}")
    return " and ".join(counts) + left_out(source, files.values())


class AimeSession(Session):
    def __init__(self, problem: Problem) -> None:
        self.goal, self._answer = problem.problem, problem.answer
        self.observation = Observation("You have one reply.", ())

    def step(self, action: str) -> Observation:
        right = final_answer(action) == self._answer
        self.observation = Observation("Your answer has been taken.", (), float(right), done=True, success=right)
        return self.observation


class AimeSettings(EnvSettings):
    max_turns: PositiveInt = 1
    evaluation_samples: PositiveInt = 8
    max_reply_tokens: PositiveInt | None = 4096


class Aime(Environment):
    Settings = AimeSettings
    year: ClassVar[str]
    rules = "Work through the problem. Its answer is a whole number from 0 to 999: end with it inside \\boxed{}."
    free_actions = True
    takes_whole_reply = True

    def __init__(self, settings: AimeSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        self._problems = read_problems(data.path, self.year)

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return [Task(str(number), self.year) for number in range(len(self._problems))] if split == "test" else []

    def start(self, task: Task) -> Session:
        return AimeSession(self._problems[int(task.id)])


class Aime24(Aime):
    year = "aime24"


class Aime25(Aime):
    year = "aime25"
