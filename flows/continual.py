"""The main flow: the data checks, the base, then each stage as a subflow that trains, evaluates and registers."""

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path

from prefect import flow

from ratchet.config.loading import DEFAULT_PROFILE
from ratchet.config.workspace import Workspace
from ratchet.results.branching import plan_run
from ratchet.tasks.graph.prefect_runner import PrefectRunner, flow_progress, literal, show_retention
from ratchet.tasks.graph.run import Run, started_run
from ratchet.tasks.orchestration.repeated_runs import unless_already_running

# A flow's parameters are sent to the server, and this cannot be.
_current: ContextVar[Run] = ContextVar("current_run")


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
    found = Workspace.find(Path(workspace))
    plan = plan_run(found.root, profile, settings, origin)
    with started_run(PrefectRunner(found, flow_progress()), plan, profile, name) as run:
        run.prepare()
        for number in range(len(run.config.stages)):
            train_as_subflow(run, number)
        show_retention(run.conclude())
        return run.folder.path


def train_as_subflow(run: Run, number: int) -> None:
    _current.set(run)
    _stage.with_options(flow_run_name=literal(run.config.stages[number].name))(number)


@flow(name="ratchet-stage")
def _stage(number: int) -> None:
    _current.get().train(number)
