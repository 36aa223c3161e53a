"""`ratchet sweep` and `ratchet study`."""

import shlex
from typing import Annotated

import typer

from ratchet.cli.compare import DETECT_HELP, show_comparison
from ratchet.cli.options import Assignments, Name, Profile
from ratchet.cli.run import run_flow
from ratchet.cli.terminal import plain_console
from ratchet.config.loading import explaining, load_layer
from ratchet.config.operations import DETECT_POINTS
from ratchet.config.space import Space
from ratchet.config.study import Study
from ratchet.config.workspace import Workspace
from ratchet.results.arm_lookup import study_arms
from ratchet.results.comparison import compare
from ratchet.results.run_folder import check_run_name
from ratchet.tasks.checks.preflight import check_before_start

_DETECT_HELP = f"{DETECT_HELP} By default, {DETECT_POINTS:g}."


def sweep(
    profile: Profile = "laptop",
    name: Name = None,
    settings: Assignments = [],
    trials: Annotated[int | None, typer.Option(min=1, help="How many in all, with those that have finished.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Trials at once, each in a process.")] = None,
) -> None:
    workspace, console = Workspace.find(), plain_console()
    settings = [*settings, *_assignments("sweep", trials=trials, workers=workers)]
    if name is not None:
        check_run_name(name)
    with explaining(workspace.root, profile, settings):
        space = Space(workspace.root, load_layer(workspace.root, profile, settings))
    check_before_start(workspace, space.base)
    best = run_flow(workspace, console, "sweep:sweep", profile, name, list(settings))
    console.print(f"To test the best: ratchet run --profile {shlex.quote(best.stem)}", soft_wrap=True)


def study(
    methods: Annotated[
        list[str],
        typer.Argument(metavar="[METHOD]...", help="Kinds, such as grpo or tsrl+guard, or names in study.methods."),
    ] = [],
    profile: Profile = "laptop",
    name: Name = None,
    settings: Assignments = [],
    seeds: Annotated[int | None, typer.Option(min=1, help="How many, from 0. By default, 3.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Runs at once, each in a process.")] = None,
    detect: Annotated[float | None, typer.Option(metavar="POINTS", help=_DETECT_HELP)] = None,
) -> None:
    workspace, console = Workspace.find(), plain_console()
    settings = [*settings, *_assignments("study", seeds=seeds, workers=workers, detect=detect)]
    if name is not None:
        check_run_name(name)
    with explaining(workspace.root, profile, settings):
        asked = Study(workspace.root, load_layer(workspace.root, profile, settings), methods)
    for config in asked.configs.values():
        check_before_start(workspace, config)
    folder = run_flow(workspace, console, "study:study", profile, name, list(settings), list(methods))
    console.print()
    show_comparison(console, compare(study_arms(folder, asked.methods), asked.settings.detect))
    console.print(f"Comparison: {folder / 'comparison.html'}", soft_wrap=True)


def _assignments(section: str, **options: float | None) -> list[str]:
    return [f"{section}.{key}={value}" for key, value in options.items() if value is not None]
