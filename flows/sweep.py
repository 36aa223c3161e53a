"""The sweep flow: workers take trials from one Optuna study, and each trial is a subflow."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import wait

from ratchet.common.progress import Progress
from ratchet.config.loading import DEFAULT_PROFILE
from ratchet.tasks.experiments.search import Search, lost_abilities_of
from ratchet.tasks.experiments.sweep import Sweep, conclude_sweep, run_trial, started_sweep, trial_outcome, trial_title
from ratchet.tasks.graph.prefect_runner import PrefectRunner
from ratchet.tasks.orchestration.artifacts import show_table
from ratchet.tasks.orchestration.repeated_runs import unless_already_running
from ratchet.tasks.orchestration.worker_pool import become_worker, process_pool


@flow(name="ratchet-sweep")
@unless_already_running
def sweep(
    workspace: str = ".",
    profile: str = DEFAULT_PROFILE,
    name: str | None = None,
    settings: Sequence[str] = (),
    extend: bool = False,
) -> Path:
    """Search `sweep.space` on validation tasks, and return the profile of the best trial.

    With `extend`, each call adds `sweep.trials` trials to those that have finished, as a scheduled sweep should.
    """
    runner = PrefectRunner(workspace)
    progress = runner.progress
    with started_sweep(runner, profile, name, settings) as (started, tracked):
        started = started.extended() if extend else started
        space = started.space()
        search, asked = Search(started.folder, space), space.base.sweep
        if reopened := search.reopen_outdated_trials():
            progress.say(f"An earlier release judged {reopened} trials by another objective, so they are scored again.")
        left = asked.trials - len(search.finished())
        if (workers := min(asked.workers, left)) > 1:
            _in_processes(started, search, workers, asked.trials, progress)
        _work(started)
        trials = search.finished()
        if len(trials) < asked.trials:
            progress.say(f"The space has no more settings that differ, so there are only {len(trials)} trials.")
        best = conclude_sweep(started, search, tracked)
        rows = [{"trial": trial_title(trial), "outcome": trial_outcome(trial)} for trial in trials]
        show_table("sweep", started.folder.name, rows, "On validation tasks.")
        for trial in search.best():
            progress.say(f"Best trial {trial_title(trial)}: {trial_outcome(trial)}")
        if lost_abilities_of(search.best()[0]):
            progress.say(
                "Every complete trial lost abilities of the base. Search the learning rate or the anchor's weight too."
            )
        progress.say(f"Plots: {started.folder}")
        return best


def _work(started: Sweep) -> None:
    search = Search(started.folder, started.space())
    while True:
        with search.claimed() as trial:
            if trial is None:
                return
            runner, title = PrefectRunner(started.root), trial_title(trial)
            runner.group("ratchet-trial", f"trial {title}", partial(run_trial, started, search, trial, runner))
            runner.progress.say(f"Trial {title}: {trial_outcome(search.study.trials[trial.number])}")


@task(name="sweep worker", cache_policy=NO_CACHE, persist_result=False)
def _worker(started: Sweep) -> None:
    become_worker()
    _work(started)


def _in_processes(started: Sweep, search: Search, workers: int, trials: int, progress: Progress) -> None:
    with process_pool(workers) as pool, progress.activity("Trials", trials) as activity:
        futures = [pool.submit(_worker, {"started": started}) for _ in range(workers)]
        told, busy = {trial.number for trial in search.finished()}, True
        while busy:
            busy = bool(wait([*futures], timeout=2).not_done)
            for trial in search.finished():
                if trial.number not in told:
                    told.add(trial.number)
                    progress.say(f"Trial {trial_title(trial)}: {trial_outcome(trial)}")
                    activity.update(len(told), "")
        for future in futures:
            future.result()
