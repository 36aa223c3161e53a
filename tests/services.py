"""Runs infra/start-local.sh for tests: real Postgres, S3, MLflow and Prefect servers, and a Prefect worker."""

import os
import random
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

INFRA = Path(__file__).parent.parent / "infra"
PORT_VARIABLES = (
    *(f"{service}_PORT" for service in ("PREFECT", "MLFLOW", "POSTGRES", "S3", "S3_GRPC")),
    *(f"SEAWEED_{part}{kind}_PORT" for part in ("MASTER", "VOLUME", "FILER") for kind in ("", "_GRPC")),
)


def free_ports():
    """Below the range that outgoing connections use, or the first services' own could take the last ones' ports."""
    ports = set()
    while len(ports) < len(PORT_VARIABLES):
        with suppress(OSError), socket.create_server(("127.0.0.1", random.SystemRandom().randrange(20000, 32000))) as s:
            ports.add(str(s.getsockname()[1]))
    return dict(zip(PORT_VARIABLES, ports, strict=True))


def state_folder(workspace_root):
    return Path(workspace_root) / ".ratchet" / "services"


def read_exports(file):
    lines = (line.removeprefix("export ") for line in file.read_text().splitlines() if line.startswith("export "))
    return dict(line.split("=", 1) for line in lines)


@contextmanager
def started_script(workspace_root, **variables):
    """Yields the script's process at once, with its errors joined to its output, and stops it afterwards."""
    # The test process silences these tools, which would leave their logs empty.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))}
    defaults = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        # A start time that passes between two rounds of the scheduler is skipped, and they are a minute apart.
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    }
    with subprocess.Popen(
        [INFRA / "start-local.sh"],
        cwd=workspace_root,
        env=inherited | defaults | free_ports() | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as script:
        try:
            yield script
        except BaseException:
            for log in sorted(state_folder(workspace_root).glob("logs/*.log")):
                print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-60:], sep="\n", file=sys.stderr)
            raise
        finally:
            script.terminate()
            script.wait()


def wait_until_up(script, workspace_root):
    """Returns the variables that point clients at the services."""
    said = script.stdout.readline()
    assert said.startswith("The services are up."), said
    return read_exports(state_folder(workspace_root) / "env")


@contextmanager
def running_services(workspace_root, **variables):
    """Yields the clients' variables. `variables` go to the script, and so to the servers, the worker and its runs."""
    with started_script(workspace_root, **variables) as script:
        yield wait_until_up(script, workspace_root)
        assert script.poll() is None, script.stdout.read()


def eventually(find, seconds=600):
    for _ in range(seconds):
        if found := find():
            return found
        time.sleep(1)
    pytest.fail("It never happened.")
