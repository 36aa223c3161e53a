"""The workspace's Prefect server. It ends when its input closes, so it never outlives the command that started it.

Prefect's own temporary server can start only after the command has imported all of the server too.
"""

import os
import shutil
import socket
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import uvicorn
from filelock import FileLock
from pooch import os_cache

from ratchet.common.process_setup import take_over_process
from ratchet.storage.files import replacing_file


class _PrefectServer(uvicorn.Server):
    def __init__(self, home: Path) -> None:
        from prefect.server.api.server import create_app

        super().__init__(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on"))
        self._home = home

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Making an empty database replays all of Prefect's migrations, which is half of a first start.
        database, empty = self._home / "prefect.db", os_cache("ratchet") / f"prefect-{version('prefect')}.db"
        # Two first runs at once would both try to create the database.
        with FileLock(self._home / "start.lock"):
            is_new = not any(self._home.glob(f"{database.name}*"))
            if is_new and empty.exists():
                with replacing_file(database) as unfinished:
                    shutil.copyfile(empty, unfinished)
            await super().startup(sockets)
            if self.started and is_new and database.exists() and not empty.exists():
                with suppress(OSError):
                    _copy_open_database(database, empty)
        if self.started:
            print("ready", flush=True)

    def stop_at_end_of_input(self) -> None:
        sys.stdin.read()
        self.should_exit = True


def _copy_open_database(source: Path, destination: Path) -> None:
    with (
        FileLock(f"{destination}.lock"),
        replacing_file(destination) as unfinished,
        closing(sqlite3.connect(source)) as database,
    ):
        unfinished.write_bytes(database.serialize())


if __name__ == "__main__":
    take_over_process()
    server = _PrefectServer(Path(sys.argv[1]))
    threading.Thread(target=server.stop_at_end_of_input, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[2]))])
    # The command is waiting, and taking the interpreter apart would take two more seconds.
    os._exit(0)
