"""A corpus on disk with its BM25 index: the embedded retriever."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter

from ratchet.common.errors import RatchetError
from ratchet.envs.bm25 import Index, build_index
from ratchet.envs.data import DataFolder
from ratchet.envs.source_files import data_files, named_as
from ratchet.storage.archives import ARCHIVE_SUFFIXES, is_packed, unpack_file
from ratchet.storage.files import open_read_only, read_records

CORPUS_FILE = "corpus.jsonl"
_DATABASE = "passages.sqlite"
# Search-R1 publishes wiki-18.jsonl.gz, which holds wiki_dump.jsonl. FlashRAG calls the same corpus wiki18_100w.
_STEMS = ("corpus", "wiki-18", "wiki_dump", "wiki18_100w")
_NAMES = {
    stem + suffix + packing
    for stem in _STEMS
    for suffix in (".jsonl", ".json", "")
    for packing in ("", ".gz", *ARCHIVE_SUFFIXES)
    if suffix or packing
}


class Passage(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str
    contents: str
    """The title, and then the text from the second line on."""

    @property
    def title(self) -> str:
        return self.contents.partition("\n")[0].strip('"')

    @property
    def text(self) -> str:
        return self.contents.partition("\n")[2]


def corpus_file(folder: Path) -> Path | None:
    """Find the folder's corpus. If a download lies beside what was unpacked from it, the unpacked file is taken."""
    found = (path for path in data_files(folder) if path.name.lower() in _NAMES)
    return min(found, key=lambda path: (path.suffix.lower() != ".jsonl", path), default=None)


def _build(source: Path, folder: Path) -> None:
    path = corpus_file(source)
    assert path
    if not is_packed(path):
        _index(path, folder)
        return
    unpack_file(path, unpacked := folder / CORPUS_FILE)
    with named_as(unpacked, path):
        _index(unpacked, folder)
    unpacked.unlink()


def _index(path: Path, folder: Path) -> None:
    def stored(database: sqlite3.Connection) -> Iterator[str]:
        for number, passage in enumerate(read_records(path, TypeAdapter(Passage))):
            try:
                database.execute("INSERT INTO passage VALUES (?, ?, ?)", (number, passage.id, passage.contents))
            except sqlite3.IntegrityError as error:
                raise RatchetError(f"{path}: the id {passage.id!r} is used twice.") from error
            yield passage.contents
        if not database.total_changes:
            raise RatchetError(f"{path} holds no passages.")

    with closing(sqlite3.connect(folder / _DATABASE)) as database, database:
        database.execute("CREATE TABLE passage (number INTEGER PRIMARY KEY, id TEXT UNIQUE, contents TEXT)")
        build_index(stored(database), folder / "index")


class Corpus:
    def __init__(self, data: DataFolder, alternative: str) -> None:
        """`alternative` names the setting with which no corpus is needed, for the message if there is none."""
        if corpus_file(data.path) is None:
            raise RatchetError(f"{data.path} has no {CORPUS_FILE} to search. Import one with it, or set {alternative}.")
        folder = data.derived("corpus", _build, code=("envs/searchqa/corpus.py", "envs/bm25.py"))
        self._database, self._index = open_read_only(folder / _DATABASE), Index(folder / "index")

    def search(self, query: str, limit: int) -> list[Passage]:
        return [passage for number in self._index.search(query, limit) for passage in self._select("number", number)]

    def find(self, passage_id: str) -> Passage | None:
        return next(self._select("id", passage_id), None)

    def _select(self, column: str, value: object) -> Iterator[Passage]:
        rows = self._database.execute(f"SELECT id, contents FROM passage WHERE {column} = ?", (value,))
        return (Passage(id=passage_id, contents=contents) for passage_id, contents in rows)

    def close(self) -> None:
        self._database.close()
