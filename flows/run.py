"""`ratchet run`."""

import sys
from collections.abc import Sequence

from ruamel.yaml import YAML

from ratchet.config.loading import load_config
from ratchet.config.schema import Config
from ratchet.files import read_json
from ratchet.flows.terminal import TerminalProgress, plain_console, show_results
from ratchet.results.run_folder import check_run_name
from ratchet.results.summary import Summary
from ratchet.tasks.orchestration import configure_prefect, connecting_to_prefect
from ratchet.tasks.preflight import check_before_start
from ratchet.workspace import Workspace


def run(profile: str, name: str | None, settings: Sequence[str], dry_run: bool) -> None:
    workspace, console = Workspace.find(), plain_console()
    config = load_config(workspace.root, profile, settings)
    if name is not None:
        check_run_name(name)
    check_before_start(workspace, config)
    if dry_run:
        _show_plan(workspace, config)
        return
    console.print("Starting Prefect and MLflow.")
    configure_prefect(workspace)
    with connecting_to_prefect(workspace):
        from ratchet.flows.continual import continual, shown_progress

    shown_progress.set(TerminalProgress(console))
    try:
        folder = continual(str(workspace.root), profile, name, list(settings))
    except KeyboardInterrupt:
        console.print("Stopped. The same command goes on from the last checkpoint.")
        raise
    show_results(console, Summary.model_validate(read_json(folder / "metrics.json")), folder / "report.html")


def _show_plan(workspace: Workspace, config: Config) -> None:
    """As YAML that would serve as a params.yaml."""
    for env, settings in config.envs.items():
        print(f"# {env}: {workspace.data(env, settings).origin} data")
    YAML().dump(config.model_dump(mode="json"), sys.stdout)
