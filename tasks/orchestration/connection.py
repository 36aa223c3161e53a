"""Points Prefect at the server that PREFECT_API_URL names, or starts one for as long as the process lives."""

import atexit
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.common.process_group import ProcessGroup
from ratchet.config.workspace import Workspace
from ratchet.tasks.orchestration.pages import PREFECT_UI_PORT, UI_HOST

# A server that is creating its database finishes that first, since not all of Prefect's migrations are atomic.
_SECONDS_TO_STOP = 60


def configure_prefect(workspace: Workspace) -> None:
    """Keep Prefect's files in the workspace. Call this first, since Prefect reads its settings as it is imported."""
    home = _home(workspace)
    home.mkdir(parents=True, exist_ok=True)
    defaults = {"PREFECT_LOCAL_STORAGE_PATH": str(home / "storage")}
    if not os.environ.get("PREFECT_API_URL"):
        defaults |= {"PREFECT_HOME": str(home), "PREFECT_SERVER_DATABASE_TIMEOUT": "60"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _home(workspace: Workspace) -> Path:
    return workspace.private / "prefect"


@contextmanager
def connecting_to_prefect(workspace: Workspace) -> Iterator[None]:
    """The block runs while the embedded server starts, which takes some seconds of another core."""
    if os.environ.get("PREFECT_API_URL"):
        yield
    else:
        log = _home(workspace) / "server.log"
        server = _start_server(_home(workspace), log)
        yield
        assert server.stdout
        if b"ready\n" not in server.stdout:
            raise RatchetError(f"The workspace's Prefect server did not start. See {log}.")
    require_prefect()


def _start_server(home: Path, log: Path) -> subprocess.Popen[bytes]:
    # No flow uses a block, and registering their types takes two seconds.
    no_blocks = {"PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "0", "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "0"}
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as errors:
        descriptor = listener.fileno()
        # Ctrl-C does not reach the group, so the server can still record how the flow ended.
        server = ProcessGroup(
            [sys.executable, "-P", "-m", "ratchet.tasks.orchestration.prefect_server", str(home), str(descriptor)],
            grace_seconds=_SECONDS_TO_STOP,
            env=no_blocks | os.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            pass_fds=[descriptor],
        )
        os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    # This server's port goes with the process, so links point to where `ratchet ui` shows the same database.
    os.environ.setdefault("PREFECT_UI_URL", f"http://{UI_HOST}:{PREFECT_UI_PORT}")
    # Registered before Prefect is imported, this runs after Prefect has sent its last logs and events.
    atexit.register(server.kill)
    return server.process


def require_prefect() -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            problem = client.api_healthcheck()
    except (RuntimeError, ValueError) as error:
        problem = error
    if problem:
        raise RatchetError(f"The Prefect server (see PREFECT_API_URL) does not answer: {problem}")


def create_work_pool(name: str) -> None:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    pool = WorkPoolCreate(name=name, type="process", base_job_template=ProcessWorker.get_default_base_job_template())
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(pool)
