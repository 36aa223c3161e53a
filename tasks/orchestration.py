"""Points Prefect at the server that PREFECT_API_URL names, or starts one for as long as the process lives."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

from filelock import FileLock

from ratchet.errors import RatchetError
from ratchet.workspace import Workspace


def configure_prefect(workspace: Workspace) -> None:
    """Prefect reads its settings as it is imported, so this comes first."""
    home = workspace.private / "prefect"
    home.mkdir(parents=True, exist_ok=True)
    defaults = {"PREFECT_LOCAL_STORAGE_PATH": str(home / "storage")}
    if not os.environ.get("PREFECT_API_URL"):
        defaults |= {
            "PREFECT_HOME": str(home),
            "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
            "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


@contextmanager
def connecting_to_prefect(workspace: Workspace) -> Iterator[None]:
    """The block runs while the embedded server starts, which takes some seconds of another core."""
    # Here and not in the thread, since two threads that import at once can see each other's half-made modules.
    for module in ("prefect.main", "prefect.server.api.server"):
        import_module(module)
    with ThreadPoolExecutor(1) as thread:
        connected = thread.submit(_connect, workspace)
        yield
        connected.result()


def _connect(workspace: Workspace) -> None:
    # The server inherits this thread's mask. So it outlasts a Ctrl-C, and can still record how the flow ended.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    require_prefect(workspace)


def require_prefect(workspace: Workspace) -> None:
    from prefect import get_client

    # Two first runs at once would both try to create the database.
    with FileLock(workspace.private / "prefect.lock"):
        try:
            with get_client(sync_client=True) as client:
                problem = client.api_healthcheck()
        except (RuntimeError, ValueError) as error:
            problem = error
    if problem:
        raise RatchetError(f"The Prefect server (see PREFECT_API_URL) does not answer: {problem}")
