"""File operations that stay safe when the power fails or the disk fills."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ratchet.common.errors import OutageError, RatchetError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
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
    """Remove a folder. It is renamed first, so that nobody finds half of it under its name."""
    doomed = folder.with_name(f".{folder.name}.removed")
    shutil.rmtree(doomed, ignore_errors=True)
    try:
        folder.rename(doomed)
    except FileNotFoundError:
        return
    shutil.rmtree(doomed, ignore_errors=True)


def link_folder(source: Path, destination: Path) -> None:
    """Copy a folder by hard links if possible, so its files must not change. The copy appears whole or not at all."""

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
    """Report a full disk as an OutageError. torch's error does not name the cause, so the free space is checked too."""
    try:
        yield
    except RatchetError:
        raise
    except Exception as error:
        if not _reports_no_room(error) and shutil.disk_usage(folder).free > _NEARLY_NOTHING:
            raise
        raise OutageError(
            f"There is no room left in {folder}. Free some, and the same command goes on from the last checkpoint."
        ) from error


def _reports_no_room(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno in _NO_ROOM
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return True
    # safetensors, tokenizers and shutil.copytree keep no number, and pass on only the system's wording.
    is_quoted = any(os.strerror(number) in str(error) for number in _NO_ROOM)
    return is_quoted or (error.__cause__ is not None and _reports_no_room(error.__cause__))
