"""Makes other processes end with this one, even when it is ended by SIGKILL."""

import subprocess
from contextlib import suppress
from typing import Any


def start_keeper(signal: str, *pids: object, stdin: int = subprocess.PIPE, **options: Any) -> subprocess.Popen[bytes]:
    """Start a shell that signals `pids` when its input closes, as it does when this process dies. 0 is its own group.

    A program that watched for that itself would miss it while it hangs.
    """
    command = ["/bin/sh", "-c", 'read _; kill -s "$0" "$@"', signal, *map(str, pids)]
    return subprocess.Popen(command, stdin=stdin, stderr=subprocess.DEVNULL, **options)


class ProcessGroup:
    """A program that ends with this process, as does all that it has started. Ctrl-C does not reach it.

    With `grace_seconds` the group gets SIGTERM in place of SIGKILL, and `kill` gives the program that long to stop.
    """

    def __init__(self, command: list[str], grace_seconds: float = 0, **options: Any) -> None:
        self._grace_seconds = grace_seconds
        self._keeper = start_keeper("TERM" if grace_seconds else "KILL", 0, process_group=0)
        self.process: subprocess.Popen[Any] = subprocess.Popen(command, process_group=self._keeper.pid, **options)

    def kill(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(self._grace_seconds)
        self.process.kill()
        self.process.wait()
        self._keeper.wait()
