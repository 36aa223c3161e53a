"""Turns rows into tasks, each with an id and a split."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, NamedTuple
from unicodedata import normalize

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings
from ratchet.envs.base import SPLITS, Split, Task
from ratchet.envs.chat.sources import SPLIT_NAMES, SourceRow
from ratchet.envs.messages import Message, storable

HELD_OUT_SHARE = 0.1
"""The share of the training rows that goes to each held-out split that the rows do not name themselves."""
_FEW_REPEATS = 2
_HELD_OUT: tuple[Split, ...] = ("test", "validation")


class Columns(Settings):
    prompt: str = "prompt"
    """The column that holds the task, as a text or as a list of messages."""
    answer: str = "answer"
    """The column that holds the right answer, or a list of right answers."""
    id: str | None = "id"
    """The column that names each task. Without it, or with null, a task is named after a hash of its row."""
    split: str | None = "split"
    """The column that says `train`, `validation` or `test`."""
    type: str | None = "type"
    """The column by which results are broken down and skills are chosen."""


@dataclass(frozen=True, slots=True)
class TaskRow:
    task: Task
    fields: dict[str, Any]
    """The row as the user's functions get it. A renamed column is there under both of its names."""
    opening: tuple[Message, ...]

    @property
    def goal(self) -> str:
        asked = (message for message in reversed(self.opening) if message["role"] == "user")
        return str(next(asked, self.opening[-1])["content"])


class Content(NamedTuple):
    question: Sequence[str]
    """Rows that share it go to one split."""
    answer: str
    """A row is a copy of another if it shares this too. With no answer, it must share all that it has."""


OpeningOf = Callable[[dict[str, Any]], tuple[Message, ...]]
"""Reads the messages that a row's episodes begin with, or raises ValueError."""
ContentOf = Callable[[dict[str, Any], tuple[Message, ...]], Content]


class Entry(NamedTuple):
    """A row with the hashes by which it is given a split and its copies are found."""

    row: TaskRow
    is_named: bool
    split: Split | None
    question: str
    copied: str
    """The hash that a copy of the row has too."""
    whole: str
    """The hash of all of the row but its id and its split."""

    @property
    def request(self) -> str:
        """The hash of what the user asks, whatever system prompt or tool results surround it."""
        return _hash([" ".join(one["content"].split()) for one in self.row.opening if one["role"] == "user"])


class TaskTable:
    def __init__(self, rows: Iterable[SourceRow], columns: Columns, opening_of: OpeningOf, content_of: ContentOf):
        entries: dict[str, Entry] = {}
        places, names, seen = dict[str, str](), dict(columns), set[str]()
        self.repeated = 0
        """Number of rows that were left out, since they repeat a row or give a held-out task away to training."""
        for source in rows:
            seen.update(source.fields)
            try:
                entry = read_entry(source, names, opening_of, content_of)
                if entry.is_named and (name := entry.row.task.id) in places:
                    raise ValueError(
                        f"its id {name!r} is also that of {places[name]}. `columns: {{id: null}}` ignores ids"
                    )
            except ValueError as error:
                raise RatchetError(f"{source.place}: {error}.") from error
            places[name := entry.row.task.id] = source.place
            self.repeated += name in entries
            entries[name] = max(entries.get(name, entry), entry, key=lambda one: SPLITS.index(one.split or "train"))
        known = {column.strip().lower() for column in seen}
        for name, column in names.items():
            if entries and column not in (name, None) and column.lower() not in known:
                raise RatchetError(f"columns.{name} is {column!r}, and the rows have the columns {sorted(seen)[:12]}.")
        self.rows = {name: entry.row for name, entry in entries.items()}
        self.entries = list(entries.values())
        self.tasks = _divided(self.entries)
        self.repeated += len(self.rows) - sum(map(len, self.tasks.values()))

    @property
    def digest(self) -> str:
        return _hash([[(task.id, self.rows[task.id].fields) for task in part] for part in self.tasks.values()])


def read_entry(
    source: SourceRow, columns: Mapping[str, str | None], opening_of: OpeningOf, content_of: ContentOf
) -> Entry:
    fields = {key.strip(): value for key, value in source.fields.items()}
    lower = {key.lower(): value for key, value in fields.items()}
    keys = {name: column.lower() for name, column in columns.items() if column and column.lower() in lower}
    if "prompt" not in keys and columns["prompt"] != "prompt":
        raise ValueError(f"columns.prompt is {columns['prompt']!r}, and the row has the columns {list(fields)[:12]}")
    fields |= {name: lower[key] for name, key in keys.items()}
    name, split, kind = (label(fields[part]) if part in keys else "" for part in ("id", "split", "type"))
    if split and split.lower() not in SPLIT_NAMES:
        raise ValueError(
            f"its split is {split!r}, and not train, validation or test. `columns: {{split: null}}` ignores it"
        )
    content = content_of(fields, opening := opening_of(fields))
    question = _hash([" ".join(text.split()) for text in content.question])
    whole = _hash({key: label(value) for key, value in lower.items() if key not in (keys.get("id"), keys.get("split"))})
    row, copied = (
        TaskRow(Task(name or whole, kind or "all"), fields, opening),
        _hash([question, content.answer or whole]),
    )
    return Entry(row, bool(name), SPLIT_NAMES.get(split.lower(), source.split), question, copied, whole)


def label(value: object) -> str:
    """Give a cell as text, so that 7, 7.0 and "7" name the same thing in every kind of file."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "" if value is None else storable(str(value)).strip()


def _hash(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)
    return sha256(normalize("NFC", text).encode(errors="replace")).hexdigest()[:16]


def held_out_requests(entries: Sequence[Entry]) -> set[str]:
    """Give the hashes of the requests that only held-out tasks have. Rows that come later must not train on them."""
    training = {task.id for task in _divided([_named_by_content(entry) for entry in entries])["train"]}
    return {one.request for one in entries} - {one.request for one in entries if one.whole in training}


def _named_by_content(entry: Entry) -> Entry:
    return entry._replace(row=replace(entry.row, task=Task(entry.whole, entry.row.task.type)))


def _divided(entries: Sequence[Entry]) -> dict[Split, list[Task]]:
    """A row's split depends on its own content, so that it stays where it is when rows are added or reordered."""
    named = {entry.split for entry in entries}
    free = [entry for entry in entries if entry.split in (None, "train")]
    # Where many rows ask the same, they differ in what the tools or the reward read.
    commonest = max(Counter(entry.question for entry in free).values(), default=0)
    by_question = commonest <= max(HELD_OUT_SHARE * len(free), _FEW_REPEATS)
    keys = {entry.row.task.id: entry.question if by_question else entry.whole for entry in free}
    homes: dict[str, Split] = dict.fromkeys(sorted(keys.values()), "train")
    for number, split in enumerate(_HELD_OUT):
        if split not in named:
            left = [key for key, home in homes.items() if home == "train"]
            drawn = [key for key in left if int(int(key, 16) / 16 ** len(key) / HELD_OUT_SHARE) == number]
            homes |= dict.fromkeys((drawn or left[:1])[: len(left) - 1], split)
    placed = [(homes.get(keys.get(entry.row.task.id, ""), entry.split), entry) for entry in entries]
    tasks: dict[Split, list[Task]] = {}
    held_out: set[str] = set()
    for split in reversed(SPLITS):
        own = [
            (entry.copied if by_question else entry.whole, entry.row.task) for home, entry in placed if home == split
        ]
        tasks[split] = sorted((task for content, task in own if content not in held_out), key=lambda task: task.id)
        held_out |= {content for content, _ in own}
    return tasks
