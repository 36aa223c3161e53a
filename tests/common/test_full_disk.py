"""Which errors are reported as a full disk, on a disk that has room, as it does when a quota is used up."""

import errno
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from safetensors import SafetensorError

from ratchet.common.errors import OutageError
from ratchet.storage.disk import explaining_full_disk


def exceed_quota():
    raise OSError(errno.EDQUOT, "worded in another language")


def fill_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("PRAGMA max_page_count = 1; CREATE TABLE numbers (number)")


def fill_database_through_a_library():
    try:
        fill_database()
    except sqlite3.Error as error:
        raise RuntimeError("The transaction failed.") from error


def fail_in_safetensors():
    raise SafetensorError(f"Error while serializing: I/O error: {os.strerror(errno.EDQUOT)} (os error 122)")


@pytest.mark.parametrize("write", [exceed_quota, fill_database, fill_database_through_a_library, fail_in_safetensors])
def test_a_write_that_finds_no_room_is_an_outage(tmp_path, write):
    with pytest.raises(OutageError, match="no room left"), explaining_full_disk(tmp_path):
        write()


def test_another_error_is_raised_as_it_is_whatever_its_file_is_called(tmp_path):
    with pytest.raises(FileNotFoundError), explaining_full_disk(tmp_path):
        Path(tmp_path, os.strerror(errno.ENOSPC)).read_text()
