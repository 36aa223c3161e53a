"""Measures the space that folders take, where one file may have several names."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    size: int
    """The bytes of all the files, each counted once."""
    own: int
    """The bytes of the files that have no other name anywhere, which deleting the folders would free."""


def usage_of(paths: Iterable[Path]) -> Usage:
    files, names = {}, Counter[tuple[int, int]]()
    for path in (path for top in paths for path in walk(top)):
        # A run that is under way renames and deletes files.
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.lstat()).st_mode):
                files[status.st_dev, status.st_ino] = status
                names[status.st_dev, status.st_ino] += 1
    own = (status.st_size for file, status in files.items() if names[file] >= status.st_nlink)
    return Usage(sum(status.st_size for status in files.values()), sum(own))


def walk(top: Path, follow_links: bool = False, leaving_out: Collection[Path] = ()) -> Iterator[Path]:
    """Yield `top` and all below it. A folder that cannot be read is an error, and one that has vanished is not."""
    waiting, seen = [top], set()
    while waiting:
        yield (folder := waiting.pop())
        with suppress(FileNotFoundError, NotADirectoryError):
            status = folder.stat()
            if folder in leaving_out or (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=follow_links):
                    waiting.append(Path(entry.path))
                else:
                    yield Path(entry.path)
