"""The one way through the graph, for runs, trials of a sweep, runs of a study and DVC's stages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from ratchet.config.loading import as_layer
from ratchet.models.loading.adapter_base import base_of
from ratchet.results.branching import Plan
from ratchet.results.run_folder import MODEL, default_name, open_run
from ratchet.storage.disk import explaining_full_disk
from ratchet.storage.files import content_digest
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph.continuation import refuse_costly_growth
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.run import Run
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.side_process import SideProcess
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.identities import run_identity
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.metrics import Metrics


def execute(plan: Plan, runner: Runner, observers: Sequence[Observer] = ()) -> Run:
    with _opened(plan, runner, observers) as run:
        run.check_data()
        for observer in observers:
            observer.data_checked(run)
        run.prepare_base()
        _measure(run, 0, observers)
        for number, stage in enumerate(run.graph.stages):
            title = stage_title(run, number)
            runner.group("ratchet-stage", title, partial(_train, run, number, observers), stage.inputs)
            if any(observer.should_stop(run) for observer in observers):
                return run
        summary = run.conclude()
        for observer in observers:
            observer.concluded(run, summary)
        return run


def stage_title(run: Run, number: int) -> str:
    """Name a stage's runs in Prefect and MLflow by its folder under runs/, as `--from` does."""
    folder = run.folder.path / run.config.stages[number].name
    return folder.relative_to(run.runtime.workspace.root / "runs").as_posix()


def _train(run: Run, number: int, observers: Sequence[Observer]) -> None:
    def on_step(history: Sequence[Metrics]) -> None:
        for observer in observers:
            observer.step_trained(history)

    attempt = run.continuation.begin(number)
    with ExitStack() as watching:
        for observer in observers:
            watching.enter_context(observer.around_stage(run, number, attempt))
        run.train(number, on_step)
        for observer in observers:
            observer.stage_trained(run, number)
        _measure(run, number + 1, observers)


def _measure(run: Run, row: int, observers: Sequence[Observer]) -> None:
    run.measure(row)
    for observer in observers:
        observer.row_measured(run, row)


@contextmanager
def _opened(plan: Plan, runner: Runner, observers: Sequence[Observer]) -> Iterator[Run]:
    """Refuse what could not run, and only then give the run its folder."""
    workspace, config, graph = runner.workspace, plan.config, Graph(plan.config, plan.inherited)
    with (
        explaining_full_disk(workspace.root),
        Runtime(workspace, config, runner.progress) as runtime,
        closing(SideProcess(runtime)) as side,
    ):
        preflight(runtime)
        for observer in observers:
            observer.before_run(runtime)
        inherited = {graph.trained[row]: at for row, at in plan.inherited.items()}
        # A sweep or a study has workers of its own for the other cores.
        results = Results(runtime, runner, inherited, None if plan.within else side)
        identity, name = run_identity(runtime) | _inheritance(plan.inherited), plan.name
        if name is None:
            name = default_name(workspace, Path(plan.profile).stem, identity, runner.required_agents(results))
        if not plan.within:
            refuse_costly_growth(workspace, name, config.stages)
        with open_run(workspace, name, identity, as_layer(config, workspace.root), plan.within) as folder:
            with ExitStack() as watching:
                run = Run(plan, graph, results, folder)
                for observer in observers:
                    watching.enter_context(observer.around_run(run))
                yield run
            runner.deliver()


def _inheritance(inherited: Mapping[str, Path]) -> dict[str, object]:
    for at in inherited.values():
        # An adapter whose base has changed is refused now, before the run has a folder.
        base_of(at / MODEL)
    return {"inherited": {row: content_digest(at / MODEL)[:16] for row, at in inherited.items()}} if inherited else {}
