"""Lists the data files of a folder that a user imports, so that an importer can say which it did not take."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.common.text import for_terminal

FILES_NAMED = 20
# Hidden files, the lock files of Office, and what Python and macOS leave behind start with these.
_HIDDEN = (".", "~$", "__pycache__", "__MACOSX")
_NO_DATA_SUFFIXES = (".md", ".rst", ".pdf", ".py", ".sh", ".ipynb", ".png", ".jpg", ".jpeg", ".gif", ".svg")
_NO_DATA_STEMS = ("readme", "license", "licence", "notice")


def data_files(folder: Path) -> list[Path]:
    """List every file but documents, programs and pictures, in sorted order. Links to folders are followed."""
    return sorted(_walk(folder, ()))


def _walk(folder: Path, above: Collection[Path]) -> Iterator[Path]:
    if not folder.is_dir() or (real := folder.resolve()) in above:
        return
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(_HIDDEN)]
    except OSError as error:
        raise RatchetError(f"Cannot read {folder}: {error.strerror}.") from error
    for path in paths:
        name = path.name.lower()
        if path.is_dir():
            yield from _walk(path, (*above, real))
        elif not (name.endswith(_NO_DATA_SUFFIXES) or name.startswith(_NO_DATA_STEMS)):
            yield path


def left_out(source: Path, read: Iterable[Path], unneeded_names: Collection[str] = ()) -> str:
    """Name the data files that were not read, as text to put before a summary's full stop. It is empty if none."""
    others = [path for path in set(data_files(source)) - set(read) if path.name not in unneeded_names]
    return f".\nThese files were not imported: {listed(others, source)}" if others else ""


def listed(files: Collection[Path], folder: Path) -> str:
    """Name some files for a message. Those nearest to the top come first, since a deep tree could crowd them out."""
    first = sorted(files, key=lambda path: (len(path.parts), path))[:FILES_NAMED]
    more = f" and {len(files) - len(first):,} more" if len(files) > len(first) else ""
    return for_terminal(", ".join(path.relative_to(folder).as_posix() for path in first)) + more


@contextmanager
def named_as(copy: Path, original: Path) -> Iterator[None]:
    """Make errors about a temporary copy of a file or folder name the original, which the user knows."""
    try:
        yield
    except RatchetError as error:
        raise RatchetError(str(error).replace(str(copy), str(original))) from error
