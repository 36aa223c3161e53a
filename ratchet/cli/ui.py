"""`ratchet ui`: MLflow's and Prefect's pages, from the servers that are named or else on the workspace's databases."""

import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import httpx
import typer

from ratchet.common.credentials import without_credentials
from ratchet.common.errors import RatchetError
from ratchet.common.process_group import ProcessGroup
from ratchet.config.workspace import Workspace
from ratchet.tasks.orchestration.connection import configure_prefect
from ratchet.tasks.orchestration.pages import MLFLOW_UI_PORT, PREFECT_UI_PORT, UI_HOST
from ratchet.tasks.tracking.tracker import Tracker
from ratchet.tasks.tracking.views import runs_page


def ui(
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = MLFLOW_UI_PORT,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = PREFECT_UI_PORT,
    open_browser: Annotated[bool, typer.Option("--browser/--no-browser", help="Open both pages.")] = True,
) -> None:
    workspace = Workspace.find()
    tracker, named = Tracker(workspace), os.environ.get("PREFECT_API_URL")
    configure_prefect(workspace)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        servers = []
        mlflow, prefect = tracker.uri.rstrip("/"), (named or "").rstrip("/").removesuffix("/api")
        if not mlflow.startswith("http"):
            mlflow = f"http://{UI_HOST}:{mlflow_port}"
            variables = {"MLFLOW_BACKEND_STORE_URI": tracker.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
            command = ["mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
            servers.append(_UiServer(command, mlflow_port, "health", variables, workspace.private))
        if not named:
            prefect = f"http://{UI_HOST}:{prefect_port}"
            # With the address set, Prefect does not offer to write it to the user's profile.
            variables = {"PREFECT_API_URL": f"{prefect}/api"}
            servers.append(
                _UiServer(["prefect", "server", "start"], prefect_port, "api/health", variables, workspace.private)
            )
        for server in servers:
            stack.callback(server.start().kill)
        while not all(server.answers() for server in servers):
            time.sleep(0.5)
        for name, page in {"MLflow": f"{mlflow}/{runs_page(tracker)}", "Prefect": prefect}.items():
            print(f"{name}: {without_credentials(page)}", flush=True)
            if open_browser:
                webbrowser.open(page)
        if servers:
            print("Ctrl-C stops them.", flush=True)
        while servers:
            time.sleep(1)
            for server in servers:
                server.require_alive()


class _UiServer:
    def __init__(self, command: list[str], port: int, health: str, variables: dict[str, str], logs: Path) -> None:
        self._name, self._variables, self._health = command[0], variables, f"http://{UI_HOST}:{port}/{health}"
        self._command = [sys.executable, "-P", "-m", *command, "--host", UI_HOST, "--port", str(port)]
        self._log = logs / f"{self._name}-ui.log"
        try:
            socket.create_server((UI_HOST, port)).close()
        except OSError as error:
            raise RatchetError(f"Port {port} is not free. Choose another with --{self._name}-port.") from error

    def start(self) -> ProcessGroup:
        with self._log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._group = ProcessGroup(self._command, grace_seconds=30, env=os.environ | self._variables, **streams)
        return self._group

    def require_alive(self) -> None:
        if self._group.process.poll() is not None:
            raise RatchetError(f"The {self._name} server has stopped. See {self._log}.")

    def answers(self) -> bool:
        self.require_alive()
        with suppress(httpx.TransportError):
            return httpx.get(self._health, trust_env=False).is_success
        return False
