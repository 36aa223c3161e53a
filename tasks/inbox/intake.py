"""Reads the files that have arrived for one environment, and has Great Expectations check each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from great_expectations import expectations as expect
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment
from ratchet.envs.chat.base import ChatEnvironment
from ratchet.envs.chat.conversations import conversation_entry
from ratchet.envs.chat.published import is_conversation
from ratchet.envs.chat.sources import SourceRow
from ratchet.envs.chat.task_table import Entry
from ratchet.storage.tables import ROW_SUFFIXES, read_rows
from ratchet.tasks.checks.data_rules import Suite
from ratchet.tasks.checks.expectations import validate_suites
from ratchet.tasks.inbox.arrivals import Arrival
from ratchet.tasks.inbox.ledger import RowKind

_RATING = TypeAdapter[bool | float](bool | float)


@dataclass(frozen=True)
class ReceivedRow:
    place: str
    fields: dict[str, Any]
    kind: RowKind
    rating: float | None = None
    entry: Entry | None = None
    """What the row is as a task. A demonstration is none, and is checked by its replay."""
    problem: str = ""


@dataclass(frozen=True)
class ReceivedFile:
    arrival: Arrival
    rows: Sequence[ReceivedRow] = ()
    problem: str = ""


def checked_files(env: Environment, arrivals: Sequence[Arrival], docs: Path) -> list[ReceivedFile]:
    """The Data Docs are written to `docs`."""
    needed = _needed_columns(env)
    files = [_read(env, needed, arrival) for arrival in arrivals]
    suites = [_suite(file) for file in files if not file.problem]
    broken = validate_suites(suites, docs) if suites else {}
    return [ReceivedFile(one.arrival, one.rows, one.problem or "\n".join(broken[one.arrival.name])) for one in files]


def as_in_inbox(error: Exception, arrival: Arrival) -> str:
    return str(error).replace(str(arrival.copy), arrival.name)


def _needed_columns(env: Environment) -> set[str]:
    """The user's own reward, tools or agent may read any column that all of the environment's rows have."""
    if not (isinstance(env, ChatEnvironment) and env.settings.own_functions):
        return set()
    always = set.intersection(*(set(row.fields) for row in env.table.rows.values()))
    columns = env.settings.columns
    return {name for name in always if name.lower() not in ("id", "split", columns.id, columns.split)}


def _read(env: Environment, needed: set[str], arrival: Arrival) -> ReceivedFile:
    if arrival.copy.suffix.lower() not in ROW_SUFFIXES:
        return ReceivedFile(arrival, problem=f"Rows are read from files that end in {', '.join(ROW_SUFFIXES)}.")
    try:
        return ReceivedFile(arrival, [_row(env, needed, SourceRow(*placed)) for placed in read_rows(arrival.copy)])
    except RatchetError as error:
        return ReceivedFile(arrival, problem=as_in_inbox(error, arrival))


def _row(env: Environment, needed: set[str], source: SourceRow) -> ReceivedRow:
    columns = {key.strip().lower(): value for key, value in source.fields.items()}
    row = (source.place, source.fields, kind := _kind_of(env, columns))
    try:
        to_json(source.fields)
        if kind == "rated conversations":
            return ReceivedRow(*row, _rating(columns["rating"]), conversation_entry(source))
        if kind == "tasks" and isinstance(env, ChatEnvironment):
            if lacking := sorted(needed - (entry := env.entry_of(source)).row.fields.keys()):
                raise ValueError(f"it lacks the columns {lacking}, which every earlier task has")
            return ReceivedRow(*row, entry=entry)
        return ReceivedRow(*row)
    except ValueError as error:
        return ReceivedRow(*row, problem=str(error))


def _kind_of(env: Environment, columns: dict[str, Any]) -> RowKind:
    if is_conversation(columns) and "rating" in columns:
        return "rated conversations"
    if not isinstance(env, ChatEnvironment):
        return "demonstrations"
    is_task = env.is_measured_by_loss or env.settings.columns.prompt.lower() in columns
    return "demonstrations" if not is_task and (is_conversation(columns) or "actions" in columns) else "tasks"


def _rating(written: object) -> float:
    try:
        return float(_RATING.validate_python(written))
    except ValidationError:
        raise ValueError("its rating must be a number from 0 to 1, or true or false") from None


def _suite(file: ReceivedFile) -> Suite:
    first = [row.kind for row in file.rows[:1]]
    rules = {
        "there is at least one row": expect.ExpectTableRowCountToBeBetween(min_value=1),
        "every row is of the first one's kind": expect.ExpectColumnValuesToBeInSet(column="kind", value_set=first),
        "every row can be read": expect.ExpectColumnValuesToBeInSet(column="problem", value_set=[""]),
        "a rating is from 0 to 1": expect.ExpectColumnValuesToBeInSet(column="bad_rating", value_set=[""]),
    }
    # NaN fails both comparisons, where Great Expectations would pass over it as missing.
    rows = [
        (row.place, row.kind, row.problem, "" if 0 <= (row.rating or 0) <= 1 else str(row.rating)) for row in file.rows
    ]
    return Suite(file.arrival.name, ("place", "kind", "problem", "bad_rating"), rows, rules)
