"""The program that a `SideProcess` runs. Its argument is the descriptor from which it reads the nodes to build."""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from ratchet.common.process_setup import take_over_process


def build_nodes(connection: Connection) -> None:
    from ratchet.tasks.graph.results import Results
    from ratchet.tasks.graph.runner import Runner
    from ratchet.tasks.runtime.runtime import Runtime

    workspace, config = connection.recv()
    with Runtime(workspace, config) as runtime:
        results = Results(runtime, Runner(workspace))
        while True:
            node = connection.recv()
            # The run then builds the node itself, and is the one to report what is wrong.
            with suppress(Exception):
                results.folder(node)


if __name__ == "__main__":
    take_over_process()
    with suppress(EOFError, ConnectionError):
        build_nodes(Connection(int(sys.argv[1])))
