import subprocess
from typing import Any


class ProcessGroup:
    """A program that dies with this process, as does all that it has started, even after SIGKILL.

    A shell beside it waits for the end of a pipe that only this process holds. The program could not do that itself
    while it hangs. Ctrl-C does not reach the group, so it cannot pass for a crash.
    """

    def __init__(self, command: list[str], **options: Any) -> None:
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self.process: subprocess.Popen[Any] = subprocess.Popen(command, process_group=self._keeper.pid, **options)

    def kill(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        self.process.kill()
        self.process.wait()
        self._keeper.wait()
