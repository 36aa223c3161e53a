"""`ratchet deploy`."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from ratchet.common.errors import RatchetError
from ratchet.config.layers import read_layer
from ratchet.config.workspace import Workspace
from ratchet.tasks.orchestration.connection import configure_prefect, create_work_pool, require_prefect
from ratchet.tasks.tracking.versioning import DEPLOYMENTS_FILE


def deploy(
    on_workers: Annotated[
        Path | None,
        typer.Option("--workspace", metavar="DIR", help="Where the workers find the workspace. By default, as here."),
    ] = None,
    webhook: Annotated[
        str | None, typer.Option("--webhook", metavar="URL", help="Post there on a regression or a failed run.")
    ] = None,
) -> None:
    workspace = Workspace.find()
    if not os.environ.get("PREFECT_API_URL"):
        raise RatchetError("Deployments need a Prefect server that stays up. Set PREFECT_API_URL to its address.")
    if on_workers and not on_workers.is_absolute():
        raise RatchetError(f"--workspace must be an absolute path, as the workers see it, and not {on_workers}.")
    if webhook is not None and not re.fullmatch(r"https?://[^\s/]\S*", webhook):
        raise RatchetError("--webhook must be an address that begins with http:// or https://.")
    if not (file := workspace.root / DEPLOYMENTS_FILE).is_file():
        raise RatchetError(f"There is no {file}. `ratchet init` adds it.")
    try:
        deployments = read_layer(file)["deployments"]
        pools = {one["name"]: one["work_pool"]["name"] for one in deployments}
    except (KeyError, TypeError) as error:
        raise RatchetError(f"{file} must list `deployments`, each with a `name` and a `work_pool.name`.") from error
    configure_prefect(workspace)
    require_prefect()
    for pool in set(pools.values()):
        create_work_pool(pool)
    finished = subprocess.run(
        [sys.executable, "-P", "-m", "prefect", "--no-prompt", "deploy", "--all"],
        cwd=workspace.root,
        env=os.environ | {"RATCHET_WORKSPACE": str(on_workers or workspace.root)},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        raise RatchetError(f"Prefect refused {file}: {(finished.stderr or finished.stdout).strip().splitlines()[-1]}")
    for name, pool in pools.items():
        print(f"Deployed {name} on the work pool {pool}.")
    if webhook:
        from ratchet.tasks.orchestration.alarms import call_on_alarms

        call_on_alarms(webhook, list(pools))
        print("The Prefect server will call the webhook on a regression, and when a run of these fails.")
    if limited := [one["name"] for one in deployments if one.get("concurrency_limit")]:
        print(
            f"A restart of the Prefect server will end any run of {', '.join(limited)}. To prevent that, delete "
            f"concurrency_limit from {file} and deploy again. A run that repeats another is cancelled without it."
        )
    for pool in dict.fromkeys(pools.values()):
        print(f"On each worker of {pool}, run: prefect worker start --pool {pool} --limit 1")
