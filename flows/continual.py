"""The main flow: the data checks, the base, then each stage as a subflow that trains, evaluates and registers."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from prefect import flow

from ratchet.config.loading import DEFAULT_PROFILE
from ratchet.results.branching import plan_run
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.prefect_runner import PrefectRunner
from ratchet.tasks.observers.usual import usual_observers
from ratchet.tasks.orchestration.alarms import regressed
from ratchet.tasks.orchestration.artifacts import show_retention
from ratchet.tasks.orchestration.repeated_runs import unless_already_running


@flow(name="ratchet-continual")
@unless_already_running
def continual(
    workspace: str = ".",
    profile: str = DEFAULT_PROFILE,
    name: str | None = None,
    settings: Sequence[str] = (),
    origin: str | None = None,
) -> Path:
    """Train through the stages and return the run's folder. `settings` are as for --set, and `origin` as for --from."""
    runner = PrefectRunner(workspace)
    run = execute(plan_run(runner.workspace.root, profile, settings, origin, name), runner, usual_observers())
    show_retention(summary := read_model(run.folder.metrics, Summary))
    if lost := "; ".join(summary.lost_abilities):
        finding = f"The last agent of the run {run.folder.name} has lost general ability: {lost}."
        return cast(Path, regressed(run.config.registry.name, finding, run.folder.path))
    return run.folder.path
