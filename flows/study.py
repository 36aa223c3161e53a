"""The study flow: a subflow for each method and seed, and then their comparison."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed

from ratchet.common.progress import Progress
from ratchet.config.loading import DEFAULT_PROFILE
from ratchet.results.arm_lookup import study_run_name
from ratchet.results.comparison_formats import tables
from ratchet.tasks.experiments.study import StartedStudy, conclude_study, run_method, started_study
from ratchet.tasks.graph.prefect_runner import PrefectRunner
from ratchet.tasks.orchestration.artifacts import show_table
from ratchet.tasks.orchestration.cancellation import cancellable
from ratchet.tasks.orchestration.worker_pool import become_worker, process_pool


@flow(name="ratchet-study")
@cancellable
def study(
    workspace: str = ".",
    profile: str = DEFAULT_PROFILE,
    name: str | None = None,
    settings: Sequence[str] = (),
    methods: Sequence[str] = (),
) -> Path:
    """Run each method with each of `study.seeds`, compare them with the first, and return the study's folder."""
    runner = PrefectRunner(workspace)
    with started_study(runner, profile, name, settings, methods) as (started, tracked):
        asked = started.study()
        # Seed by seed, so that a study that is cut short can be compared.
        runs = [(method, seed) for seed in asked.seeds for method in asked.methods]
        workers = min(asked.settings.workers, len(runs))
        failures = (
            _in_processes(started, runs, workers, runner.progress)
            if workers > 1
            else [_work(started, *run) for run in runs]
        )
        comparison = conclude_study(started, tracked, list(filter(None, failures)))
        for number, table in enumerate(tables(comparison)):
            rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
            show_table("study", f"{started.folder.name}-{number}", rows, table.title)
        return started.folder


def _work(started: StartedStudy, method: str, seed: int) -> str | None:
    runner = PrefectRunner(started.root)
    action = partial(run_method, started, method, seed, runner)
    if failure := runner.group("ratchet-study-run", study_run_name(method, seed), action):
        runner.progress.say(failure)
    return failure


@task(name="study worker", cache_policy=NO_CACHE, persist_result=False)
def _worker(started: StartedStudy, method: str, seed: int) -> str | None:
    become_worker()
    return _work(started, method, seed)


def _in_processes(
    started: StartedStudy, runs: Sequence[tuple[str, int]], workers: int, progress: Progress
) -> list[str | None]:
    failures: list[str | None] = []
    waiting = iter(runs)
    running: dict[PrefectFuture[str | None], str] = {}
    with process_pool(workers) as pool, progress.activity("Runs", len(runs)) as activity:
        for _ in runs:
            # Prefect does not keep queued tasks in order, so a run is submitted only when a worker is free.
            for method, seed in islice(waiting, workers - len(running)):
                future = pool.submit(_worker, {"started": started, "method": method, "seed": seed})
                running[future] = study_run_name(method, seed)
            finished = next(as_completed(list(running)))
            failures.append(finished.result())
            progress.say(failures[-1] or f"{running[finished]} has finished.")
            del running[finished]
            activity.advance()
    return failures
