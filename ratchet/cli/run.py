"""`ratchet run`."""

import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from rich.console import Console

from ratchet.cli.options import Assignments, Name, Profile
from ratchet.cli.terminal import TerminalProgress, plain_console, show_results
from ratchet.common.errors import RatchetError, RegressionError
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Environment
from ratchet.envs.supervised import open_supervised
from ratchet.results.branching import plan_run
from ratchet.results.run_folder import check_run_name
from ratchet.results.summary import Summary
from ratchet.storage.disk import explaining_full_disk
from ratchet.storage.files import read_model
from ratchet.tasks.checks.preflight import check_before_start
from ratchet.tasks.checks.skill_checks import check_skills_fit
from ratchet.tasks.orchestration.connection import configure_prefect, connecting_to_prefect


def run(
    profile: Profile = "laptop",
    name: Name = None,
    settings: Assignments = [],
    origin: Annotated[
        str | None, typer.Option("--from", metavar="RUN[/STAGE]", help="Go on from a stage of another run.")
    ] = None,
    is_dry: Annotated[
        bool, typer.Option("--dry-run", help="Check and print the settings, estimate GPU memory, and stop.")
    ] = False,
    gpu_gigabytes: Annotated[
        float | None,
        typer.Option("--gpu-memory", metavar="GB", help="With --dry-run: for GPUs of this size, not this machine's."),
    ] = None,
) -> None:
    if gpu_gigabytes is not None and not is_dry:
        raise RatchetError("--gpu-memory goes with --dry-run.")
    workspace = Workspace.find()
    config = checked_config(workspace, profile, name, settings, origin)
    if is_dry:
        from ratchet.cli.dry_run import dry_run

        dry_run(
            workspace, lambda more: plan_run(workspace.root, profile, [*settings, *more], origin).config, gpu_gigabytes
        )
        _check_skills(workspace, config)
    elif train_and_show(workspace, profile, name, settings, origin)[1].lost_abilities:
        sys.exit(1)


def checked_config(
    workspace: Workspace, profile: str, name: str | None, settings: Sequence[str], origin: str | None
) -> Config:
    """Refuse bad input before any server is started."""
    config = plan_run(workspace.root, profile, settings, origin).config
    if name is not None:
        check_run_name(name)
    check_before_start(workspace, config)
    return config


def train_and_show(
    workspace: Workspace, profile: str, name: str | None, settings: Sequence[str], origin: str | None, again: str = ""
) -> tuple[Path, Summary]:
    console = plain_console()
    try:
        folder = run_flow(workspace, console, "continual:continual", profile, name, list(settings), origin, again=again)
    except RegressionError as error:
        # The results say what was lost.
        folder = error.run
    show_results(console, summary := read_model(folder / "metrics.json", Summary), folder / "report.html")
    return folder, summary


def _check_skills(workspace: Workspace, config: Config) -> None:
    """A dry run opens the environments in this process, since their workers may belong on a cluster."""
    with ExitStack() as opened:

        def env(name: str) -> Environment:
            opener = partial(workspace.open_environment, name, config.envs[name])
            return opened.enter_context(closing(open_supervised(opener)))

        check_skills_fit(workspace, config, env)


def run_flow(workspace: Workspace, console: Console, flow: str, *parameters: object, again: str = "") -> Any:
    """`flow` is named as module:function, so that its slow imports can go on while Prefect's server starts."""
    console.print("Starting Prefect and MLflow.")
    with (
        _stopping_cleanly(console, again or shlex.join(["ratchet", *sys.argv[1:]])),
        explaining_full_disk(workspace.root),
    ):
        configure_prefect(workspace)
        with connecting_to_prefect(workspace):
            from ratchet.tasks.graph.prefect_runner import shown_progress

            function = resolve_name(f"ratchet.flows.{flow}")
            # Every flow needs torch, which takes about as long to import as the server still needs.
            import_module("ratchet.tasks.engines.placement")
        shown_progress.set(TerminalProgress(console))
        return function(str(workspace.root), *parameters)


@contextmanager
def _stopping_cleanly(console: Console, again: str) -> Iterator[None]:
    """SIGTERM would otherwise end the process on the spot, with nothing closed and nothing said."""
    usual = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        console.print("Stopped. The same command goes on from the last checkpoint:")
        console.print(f"  {again}", soft_wrap=True)
        raise
    finally:
        signal.signal(signal.SIGTERM, usual)
