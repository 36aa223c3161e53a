"""What must hold of task sets, demonstrations and skill banks, as Great Expectations suites over plain rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from great_expectations import expectations as expect

from ratchet.envs.base import SPLITS, Environment
from ratchet.envs.copied_tasks import copied_tasks
from ratchet.skills.formats import skill_rows
from ratchet.training.demonstrations import Demonstration, ReplayOutcome


@dataclass(frozen=True)
class Suite:
    name: str
    columns: Sequence[str]
    """The names of the columns. The first one identifies a row in error messages."""
    rows: Sequence[Sequence[Any]]
    rules: Mapping[str, expect.Expectation]
    """Maps a sentence that states each rule to the expectation that checks it."""


def _text_rules(*columns: str) -> dict[str, expect.Expectation]:
    return {
        sentence: rule
        for column in columns
        for sentence, rule in (
            (f"{column} is there", expect.ExpectColumnValuesToNotBeNull(column=column)),
            (f"{column} is text", expect.ExpectColumnValuesToBeOfType(column=column, type_="str")),
            (f"{column} is not blank", expect.ExpectColumnValuesToMatchRegex(column=column, regex=r"\S")),
        )
    }


def _is_one_of(column: str, *values: object, mostly: float = 1) -> expect.Expectation:
    return expect.ExpectColumnValuesToBeInSet(column=column, value_set=list(values), mostly=mostly)


def task_suite(name: str, env: Environment) -> Suite:
    ids = {split: Counter(task.id for task in env.all_tasks(split)) for split in SPLITS}
    copies = copied_tasks(env)
    rows = [
        (task.id, task.type, split, " and ".join(one for one in SPLITS if task.id in ids[one]), copies.get(task.id, ""))
        for split in SPLITS
        for task in env.all_tasks(split)
    ]
    remedy = f" (envs.{name}.drop_copies=true keeps one of them)" if hasattr(env.settings, "drop_copies") else ""
    rules = _text_rules("id", "type") | {
        "no id occurs twice in a split": expect.ExpectCompoundColumnsToBeUnique(column_list=["id", "split"]),
        "no task is in two splits": _is_one_of("found_in", *SPLITS),
        f"no task is a copy of one in another split{remedy}": _is_one_of("copy_of", ""),
    }
    return Suite(f"tasks of {name}", ("id", "type", "split", "found_in", "copy_of"), rows, rules)


def demonstration_suite(
    name: str, env: Environment, demonstrations: Sequence[Demonstration], replays: Sequence[ReplayOutcome]
) -> Suite:
    splits = {task.id: split for split in SPLITS for task in env.all_tasks(split)}
    rows = [
        (one.task, splits.get(one.task, "no split"), played.reward, played.problem or "won")
        for one, played in zip(demonstrations, replays, strict=True)
    ]
    # These have all won once already, and a reward such as an LLM's verdict need not repeat itself.
    share, some = (0.8, "nearly all win") if env.is_chat and env.settings.own_functions else (1, "each wins")
    rules = _text_rules("task") | {
        "there is at least one": expect.ExpectTableRowCountToBeBetween(min_value=1),
        "no task has two": expect.ExpectColumnValuesToBeUnique(column="task"),
        "each is of a training task": _is_one_of("split", "train"),
        f"{some} on replay": _is_one_of("replay", "won", mostly=share),
        "each earns reward 1": _is_one_of("reward", 1, mostly=share),
    }
    return Suite(f"demonstrations of {name}", ("task", "split", "reward", "replay"), rows, rules)


def coverage_suite(name: str, env: Environment, demonstrations: Sequence[Demonstration], least: float) -> Suite:
    covered = {one.task for one in demonstrations}
    rows = [(task.id, "present" if task.id in covered else "missing") for task in env.tasks("train")]
    sentence = f"at least {100 * least:g}% of the training tasks have a demonstration (checks.min_coverage)"
    rules = {sentence: _is_one_of("demonstration", "present", mostly=least)}
    return Suite(f"coverage of {name}", ("task", "demonstration"), rows, rules)


def bank_suite(name: str, bank: Path) -> Suite:
    columns = ("id", "env", "title", "principle", "when_to_apply")
    rows = [[skill[column] for column in columns] for skill in skill_rows(bank)]
    rules = _text_rules("id", "title", "principle") | {
        "no id occurs twice": expect.ExpectCompoundColumnsToBeUnique(column_list=["id", "env"]),
    }
    return Suite(f"skills of {name}", columns, rows, rules)
