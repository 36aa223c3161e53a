"""`ratchet data check`, `sweep`, `study`, `champion` and `dvc`."""

import shlex
from collections.abc import Sequence

from ratchet.config.loading import explaining, load_config, load_layer
from ratchet.config.space import Space
from ratchet.config.study import Study
from ratchet.flows.run import run_flow
from ratchet.flows.terminal import TerminalProgress, plain_console, show_results
from ratchet.results.run_folder import check_run_name
from ratchet.tasks.dvc_plan import PIPELINE_FILE, REPORT, write_pipeline
from ratchet.tasks.preflight import check_before_start
from ratchet.workspace import Workspace


def check_data(profile: str, settings: Sequence[str]) -> None:
    workspace, progress = Workspace.find(), TerminalProgress(plain_console())
    config = load_config(workspace.root, profile, settings)
    check_before_start(workspace, config)
    from ratchet.tasks.chain import Chain
    from ratchet.tasks.checks import DATA_DOCS, findings, require_passed
    from ratchet.tasks.runner import Runner
    from ratchet.tasks.steps import Pipeline

    with Pipeline(workspace, config, progress) as pipeline:
        result = Chain(pipeline, Runner(workspace, progress)).checks()
    for suite, broken in findings(result).items():
        progress.say(f"{'FAILED' if broken else 'passed'}  {suite}")
    require_passed(result)
    progress.say(f"Data Docs: {result / DATA_DOCS / 'index.html'}")


def sweep(profile: str, name: str | None, settings: Sequence[str]) -> None:
    workspace, console = Workspace.find(), plain_console()
    if name is not None:
        check_run_name(name)
    with explaining(workspace.root, profile, settings):
        space = Space(workspace.root, load_layer(workspace.root, profile, settings))
    check_before_start(workspace, space.base)
    best = run_flow(workspace, console, "sweep:sweep", profile, name, list(settings))
    console.print(f"To test the best: ratchet run --profile {shlex.quote(best.stem)}", soft_wrap=True)


def study(profile: str, name: str | None, settings: Sequence[str], methods: Sequence[str]) -> None:
    from ratchet.flows.compare import show_comparison
    from ratchet.results.comparison import compare
    from ratchet.results.finding import study_arms

    workspace, console = Workspace.find(), plain_console()
    if name is not None:
        check_run_name(name)
    with explaining(workspace.root, profile, settings):
        asked = Study(workspace.root, load_layer(workspace.root, profile, settings), methods)
    for config in asked.configs.values():
        check_before_start(workspace, config)
    folder = run_flow(workspace, console, "study:study", profile, name, list(settings), list(methods))
    console.print()
    show_comparison(console, compare(study_arms(folder, asked.methods)))
    console.print(f"Comparison: {folder / 'comparison.html'}", soft_wrap=True)


def champion(profile: str, settings: Sequence[str], evaluate: bool) -> None:
    workspace, console = Workspace.find(), plain_console()
    name = load_config(workspace.root, profile, settings).registry.name
    if evaluate:
        run_flow(workspace, console, "champion:champion", profile, list(settings))
        return
    from ratchet.tasks.registry import Registry
    from ratchet.tasks.tracking import Tracker

    registry = Registry(Tracker(workspace).client, workspace, name)
    best = registry.champion()
    for version in registry.versions():
        mark = " (champion)" if best and best.version == version.version else ""
        origin = f"{version.tags.get('run')}/{version.tags.get('stage')}"
        console.print(f"{name}/{version.version}{mark}: {origin}\n  {version.description or ''}", soft_wrap=True)
    if not best:
        console.print(f"{name} has no champion yet.")


def write_dvc_pipeline(profile: str) -> None:
    print(f"{PIPELINE_FILE} has the stages {', '.join(write_pipeline(Workspace.find(), profile))}.")


def dvc_step(name: str, profile: str) -> None:
    from ratchet.tasks.dvc_steps import run_dvc_stage

    workspace, console = Workspace.find(), plain_console()
    if summary := run_dvc_stage(workspace, profile, name, TerminalProgress(console)):
        show_results(console, summary, workspace.root / REPORT / "report.html")
