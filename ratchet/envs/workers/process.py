"""A worker as a child process of this one. Run as a program, this is the child."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from ratchet.common.errors import EnvironmentFaultError
from ratchet.common.process_group import ProcessGroup
from ratchet.envs.workers.host import Host


class ProcessWorker:
    def __init__(self, host: Host) -> None:
        self._connection, theirs = Pipe()
        # `multiprocessing` would not do: a fork copies the model's threads, and a spawn runs the main script again.
        with theirs:
            self._group = ProcessGroup(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )
        self._unsent = [pickle.dumps(host)]

    @property
    def alive(self) -> bool:
        return self._group.process.poll() is None

    def call(self, request: bytes, seconds: float) -> bytes:
        try:
            while self._unsent:
                self._connection.send_bytes(self._unsent.pop())
            self._connection.send_bytes(request)
            if self._connection.poll(seconds):
                return self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            with suppress(subprocess.TimeoutExpired):
                self._group.process.wait(1)
            raise EnvironmentFaultError(f"Its worker ended with status {self._group.process.returncode}.") from error
        raise EnvironmentFaultError(f"Its worker gave no answer within {seconds:g} s.")

    def close(self) -> None:
        self._group.kill()


def serve(connection: Connection) -> None:
    # A child that held the connection open would hide this process's death until the call's time was up.
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)
    with suppress(EOFError, ConnectionError):
        host: Host = connection.recv()
        while True:
            connection.send_bytes(host.answer(connection.recv_bytes()))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
