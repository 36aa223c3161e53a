"""Finds the file and line on which the user wrote a setting that was refused."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import assign, flatten
from ratchet.config.validation import SettingError
from ratchet.storage.files import read_text
from ratchet.storage.strict_yaml import key_lines


@contextmanager
def naming_places(files: Sequence[Path], assignments: Sequence[str] = ()) -> Iterator[None]:
    """Prefix a SettingError with the file and line, or the `--set`, that it came from. Later entries override."""
    try:
        yield
    except SettingError as error:
        places = {key: f"{file}, line {line}" for file in files for key, line in key_lines(read_text(file)).items()}
        for assignment in assignments:
            name = assignment.partition("=")[0].strip()
            leaves = [leaf.split(".") for leaf in flatten(assign({}, assignment))]
            within = (".".join(leaf[:end]) for leaf in leaves for end in range(name.count(".") + 1, len(leaf) + 1))
            places |= dict.fromkeys(within, f"--set {name}")
        if error.key and (place := next(filter(None, map(places.get, _nearest_keys(error.key))), None)):
            raise RatchetError(f"{place}: {error}") from error
        if error.key == "stages" and files:
            raise RatchetError(f"{files[0]}: {error}") from error
        raise


def _nearest_keys(key: str) -> Iterator[str]:
    parts = key.split(".")
    for length in range(len(parts), 0, -1):
        yield ".".join(parts[:length])
        # A stage inherits `method` and `train` from the top level, so the key may be written there.
        if parts[0] == "stages" and length > 2 and parts[2] in ("method", "train"):
            yield ".".join(parts[2:length])
