"""`ratchet data check`, `sweep`, `study`, `champion` and `dvc`."""

import shlex
from collections.abc import Sequence

from ratchet.cli.run import run_flow
from ratchet.cli.terminal import TerminalProgress, plain_console, show_results
from ratchet.config.loading import explaining, load_config, load_layer
from ratchet.config.space import Space
from ratchet.config.study import Study
from ratchet.config.workspace import Workspace
from ratchet.results.run_folder import check_run_name
from ratchet.tasks.checks.preflight import check_before_start
from ratchet.tasks.graph.dvc_yaml import PIPELINE_FILE, REPORT, write_pipeline


def check_data(profile: str, settings: Sequence[str]) -> None:
    workspace, progress = Workspace.find(), TerminalProgress(plain_console())
    config = load_config(workspace.root, profile, settings)
    check_before_start(workspace, config)
    from ratchet.tasks.checks.data_checks import DATA_DOCS, findings, require_passed
    from ratchet.tasks.graph.results import Results
    from ratchet.tasks.graph.runner import Runner
    from ratchet.tasks.graph.wiring import Graph
    from ratchet.tasks.runtime.runtime import Runtime

    with Runtime(workspace, config, progress) as runtime:
        result = Results(runtime, Runner(workspace, progress)).folder(Graph(config).checks)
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
    from ratchet.cli.compare import show_comparison
    from ratchet.results.arm_lookup import study_arms
    from ratchet.results.comparison import compare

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
    from ratchet.tasks.tracking.registry import Registry
    from ratchet.tasks.tracking.tracker import Tracker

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
    from ratchet.tasks.experiments.dvc_stage import run_dvc_stage

    workspace, console = Workspace.find(), plain_console()
    if summary := run_dvc_stage(workspace, profile, name, TerminalProgress(console)):
        show_results(console, summary, workspace.root / REPORT / "report.html")
