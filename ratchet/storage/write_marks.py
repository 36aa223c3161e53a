"""Empty files through which the processes that fill a folder say how far they are, without being called.

A learner on Ray takes one call at a time, so asking it would hold up training, or hang if another rank has failed.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MARKS = ".writer-*"


class WriteMark:
    def __init__(self, folder: Path, writer: int, writers: int) -> None:
        # It is made now and only renamed later, which a disk that has filled up meanwhile still allows.
        self._path = folder / f".writer-{writer}-of-{writers}.writing"
        self._path.touch()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._path.rename(self._path.with_suffix(".failed"))
            raise
        self._path.rename(self._path.with_suffix(".done"))


def all_have_written(folder: Path) -> bool:
    done = list(folder.glob(f"{_MARKS}.done"))
    return bool(done) and len(done) == int(done[0].stem.rpartition("-")[2])


def one_has_failed(folder: Path) -> bool:
    return any(folder.glob(f"{_MARKS}.failed"))


def remove_marks(folder: Path) -> None:
    for mark in list(folder.glob(_MARKS)):
        mark.unlink()
