"""What must hold when the power fails or the disk fills."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ratchet.errors import RatchetError

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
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


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    """torch, safetensors and SQLite each have an error of their own for it, so the disk itself is asked too."""
    try:
        yield
    except RatchetError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) not in _NO_ROOM and shutil.disk_usage(folder).free > _NEARLY_NOTHING:
            raise
        raise RatchetError(
            f"There is no room left in {folder}. Free some, and the same command goes on from the last checkpoint."
        ) from error
