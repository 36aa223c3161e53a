"""Where the rows of a chat environment come from: a file, a folder of files, or a Hugging Face dataset."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings
from ratchet.envs.base import Split
from ratchet.storage.tables import ROW_SUFFIXES, read_rows, without_null_fields

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class HubSettings(Settings):
    name: str
    """The dataset's name on the Hugging Face Hub, such as openai/gsm8k. `hub: NAME` is short for this."""
    subset: str | None = None
    """The dataset's configuration, where it has several."""
    revision: str | None = None
    """The branch, tag or commit to read."""
    splits: dict[Split, str] = Field(default_factory=dict)
    """The dataset's own name for each split, which may be a slice such as "train[:1000]". By default, all the splits
    whose names begin with train, validation or test are read."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, written: Any) -> Any:
        return {"name": written} if isinstance(written, str) else written


@dataclass(frozen=True, slots=True)
class SourceRow:
    place: str
    """Where the row is, as a message gives it."""
    fields: dict[str, Any]
    split: Split | None = None
    """The split that the row's file or part is named after."""


def require_package(module: str, extra: str) -> None:
    if not find_spec(module):
        raise RatchetError(f"This environment needs {module}. Install it with: pip install 'ratchet-rl[{extra}]'")


def file_rows(path: Path) -> Iterator[SourceRow]:
    if path.is_file():
        yield from (SourceRow(f"{path}, {place}", row) for place, row in read_rows(path))
    elif (path / "dataset_dict.json").is_file() or (path / "state.json").is_file():
        require_package("datasets", "datasets")
        from datasets import load_from_disk

        yield from _dataset_rows(str(path), load_from_disk(str(path)))
    else:
        tables = (file for file in path.iterdir() if file.suffix.lower() in ROW_SUFFIXES)
        for file in sorted(file for file in tables if not file.name.startswith((".", "~$"))):
            yield from (SourceRow(row.place, row.fields, _split_in(file.stem)) for row in file_rows(file))


def hub_rows(hub: HubSettings) -> Iterator[SourceRow]:
    from datasets import load_dataset

    try:
        parts = load_dataset(hub.name, hub.subset, revision=hub.revision, split=hub.splits or None)
    except Exception as error:  # datasets and the Hub's client each have many errors of their own.
        raise RatchetError(f"Cannot load the dataset {hub.name}: {' '.join(str(error).split())[:400]}") from error
    return _dataset_rows(hub.name, parts)


def _dataset_rows(name: str, loaded: Any) -> Iterator[SourceRow]:
    parts = loaded if isinstance(loaded, dict) else {"train": loaded}
    if not (known := {part: split for part in parts if (split := SPLIT_NAMES.get(_words(part)[0]))}):
        raise RatchetError(f"{name} has the splits {', '.join(parts)}. Name one, as in `splits: {{train: NAME}}`.")
    for part, split in known.items():
        for number, row in enumerate(parts[part], start=1):
            yield SourceRow(f"{name}, {part}, row {number}", without_null_fields(row), split)


def _split_in(name: str) -> Split | None:
    return next((SPLIT_NAMES[word] for word in reversed(_words(name)) if word in SPLIT_NAMES), None)


def _words(name: str) -> list[str]:
    return re.split(r"[^a-z]+", name.lower())
