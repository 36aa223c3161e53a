"""What must hold when the power fails or the disk fills."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ratchet.common.errors import OutageError, RatchetError

_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")
_NEARLY_NOTHING = 2**20


def flush(*paths: Path) -> None:
    """Wait until the files, or the folders' lists of names, are on the disk. A rename alone does not."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_folder(folder: Path) -> None:
    """It loses its name first, so that nobody finds half of it."""
    doomed = folder.with_name(f".{folder.name}.removed")
    shutil.rmtree(doomed, ignore_errors=True)
    try:
        folder.rename(doomed)
    except FileNotFoundError:
        return
    shutil.rmtree(doomed, ignore_errors=True)


def link_folder(source: Path, destination: Path) -> None:
    """A copy that appears whole, and takes no room where the file system has hard links. Its files must not change."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            shutil.copyfile(file, copy)

    unfinished = destination.with_name(f".{destination.name}.partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    shutil.copytree(source, unfinished, copy_function=link)
    remove_folder(destination)
    unfinished.rename(destination)


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    """Each library has an error of its own for it, and torch's does not name the cause, so the disk is asked too."""
    try:
        yield
    except RatchetError:
        raise
    except Exception as error:
        if not any(words in str(error) for words in _NO_ROOM) and shutil.disk_usage(folder).free > _NEARLY_NOTHING:
            raise
        raise OutageError(
            f"There is no room left in {folder}. Free some, and the same command goes on from the last checkpoint."
        ) from error
