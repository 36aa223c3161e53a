"""The workspace's Prefect server, as a program. Its arguments are Prefect's folder and a listening socket's descriptor.

Prefect's own temporary server can start only after the command has imported all of the server too.
"""

import socket
import sys
from pathlib import Path

import uvicorn
from filelock import FileLock

from ratchet.common.process_setup import take_over_process


class _PrefectServer(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Two first runs at once would both try to create the database.
        with FileLock(Path(sys.argv[1], "start.lock")):
            await super().startup(sockets)
        if self.started:
            print("ready", flush=True)


if __name__ == "__main__":
    take_over_process()
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on")
    _PrefectServer(config).run([socket.socket(fileno=int(sys.argv[2]))])
