"""The study flow: a subflow for each method and seed, and then their comparison."""

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed

from ratchet.config.loading import DEFAULT_PROFILE
from ratchet.config.workspace import Workspace
from ratchet.flows.continual import train_as_subflow
from ratchet.results.arm_lookup import study_run_name
from ratchet.results.comparison_formats import tables
from ratchet.tasks.experiments.study import StartedStudy, conclude_study, run_method, started_study
from ratchet.tasks.graph.prefect_runner import PrefectRunner, flow_progress, literal, show_table
from ratchet.tasks.orchestration.worker_pool import become_worker, process_pool

# A flow's parameters are sent to the server, and this cannot be.
_current: ContextVar[StartedStudy] = ContextVar("current_study")


@flow(name="ratchet-study")
def study(
    workspace: str = ".",
    profile: str = DEFAULT_PROFILE,
    name: str | None = None,
    settings: Sequence[str] = (),
    methods: Sequence[str] = (),
) -> Path:
    """Run each method with each of `study.seeds`, compare them with the first, and return the study's folder."""
    runner = PrefectRunner(Workspace.find(Path(workspace)), flow_progress())
    with started_study(runner, profile, name, settings, methods) as (started, tracked):
        asked = started.study()
        # Seed by seed, so that a study that is cut short can be compared.
        runs = [(method, seed) for seed in asked.seeds for method in asked.methods]
        workers = min(asked.settings.workers, len(runs))
        failures = _in_processes(started, runs, workers) if workers > 1 else [_work(started, *run) for run in runs]
        comparison = conclude_study(started, tracked, list(filter(None, failures)))
        for number, table in enumerate(tables(comparison)):
            rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
            show_table("study", f"{started.folder.name}-{number}", rows, table.title)
        return started.folder


def _work(started: StartedStudy, method: str, seed: int) -> str | None:
    _current.set(started)
    failure = _run.with_options(flow_run_name=literal(study_run_name(method, seed)))(method, seed)
    if failure:
        flow_progress().say(failure)
    return failure


@flow(name="ratchet-study-run")
def _run(method: str, seed: int) -> str | None:
    started = _current.get()
    return run_method(started, method, seed, PrefectRunner(Workspace(started.root), flow_progress()), train_as_subflow)


@task(name="study worker", cache_policy=NO_CACHE, persist_result=False)
def _worker(started: StartedStudy, method: str, seed: int) -> str | None:
    become_worker()
    return _work(started, method, seed)


def _in_processes(started: StartedStudy, runs: Sequence[tuple[str, int]], workers: int) -> list[str | None]:
    progress, failures = flow_progress(), []
    with process_pool(workers) as pool, progress.activity("Runs", len(runs)) as activity:
        names: dict[PrefectFuture[str | None], str] = {
            pool.submit(_worker, {"started": started, "method": method, "seed": seed}): study_run_name(method, seed)
            for method, seed in runs
        }
        for future in as_completed(list(names)):
            failures.append(future.result())
            progress.say(failures[-1] or f"{names[future]} has finished.")
            activity.advance()
    return failures
