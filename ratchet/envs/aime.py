"""AIME 2024 and 2025: probes of whether reasoning survives training. They have no training tasks."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, TypeAdapter

from ratchet.envs.base import Environment, EnvSettings, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.errors import RatchetError
from ratchet.files import read_records

YEARS = ("aime24", "aime25")
_MARKED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}|<answer>([^\\]*?)</answer>")
_INTEGER = re.compile(r"(?:\\(?:text|math)\w*\{)?[\s$(]*([0-9]{1,9})[\s$).}]*")


class Problem(BaseModel):
    problem: str = Field(min_length=1, validation_alias=AliasChoices("problem", "question", "Problem", "Question"))
    answer: int = Field(validation_alias=AliasChoices("answer", "Answer"))


def final_answer(reply: str) -> int | None:
    """The integer in the last \\boxed{} or <answer>, or a reply that is nothing else."""
    marked = [boxed or tagged for boxed, tagged in _MARKED.findall(reply)]
    number = _INTEGER.fullmatch((marked or [reply])[-1].strip())
    return int(number[1]) if number else None


def read_problems(folder: Path, year: str) -> list[Problem]:
    path = min(folder.rglob(f"{year}.jsonl"), default=None)
    problems = list(read_records(path, TypeAdapter(Problem))) if path else []
    if not problems:
        raise RatchetError(f"{folder} has no problems in a file {year}.jsonl.")
    return problems


def import_problems(source: Path, destination: DataFolder) -> str:
    present = [year for year in YEARS if any(source.rglob(f"{year}.jsonl"))] or YEARS
    counts = [f"{len(read_problems(source, year))} problems of {year}" for year in present]
    for year in present:
        shutil.copyfile(min(source.rglob(f"{year}.jsonl")), destination.path / f"{year}.jsonl")
    return " and ".join(counts)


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
