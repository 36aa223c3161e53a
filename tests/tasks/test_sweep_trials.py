"""What a sweep's trials record, in a sweep that runs in this process without Prefect."""

import json

from ratchet.tasks.experiments.search import JOURNAL, OUTDATED_STUDY, STUDY, Search
from ratchet.tasks.experiments.sweep import conclude_sweep, run_trial, started_sweep, trial_outcome
from ratchet.tasks.graph.run import Run
from ratchet.tasks.graph.runner import Runner
from tests.helpers import DOORS, Noted, tracked_runs

SETTINGS = [
    "sweep.space={method.supervision.delta: [0, 0.5]}",
    "train={steps: 1, tasks: 2}",
    f"envs.{DOORS}.evaluation_tasks=2",
    "publish.enabled=false",
]
FALL = "loss on text went from 3.00 to 9.00"


def test_trials_are_scored_again_without_training_and_one_that_lost_abilities_comes_last(workspace, monkeypatch):
    def swept(*falls):
        runner = Runner(workspace, progress := Noted())
        with started_sweep(runner, "laptop", "s", SETTINGS) as (started, tracked):
            search = Search(started.folder, started.space())
            for lost in falls:
                # The pocket model has no general ability to lose.
                monkeypatch.setattr(Run, "lost_abilities", lambda run, row, lost=lost: lost)
                with search.claimed() as trial:
                    run_trial(started, search, trial, runner)
            conclude_sweep(started, search, tracked)
        return search, tracked, progress

    assert swept([], [])[2].steps == [1, 1]
    journal = workspace.root / "runs" / "s" / JOURNAL
    journal.write_text(journal.read_text().replace(f'"{STUDY}"', f'"{OUTDATED_STUDY}"'))
    search, tracked, progress = swept([FALL], [])

    results = json.loads(journal.with_name("sweep.json").read_text())
    assert (results["best"], [row["lost_abilities"] for row in results["trials"]]) == ([1], [[FALL], []])
    assert (progress.steps, FALL in trial_outcome(search.finished()[0])) == ([], True)
    fell, kept = (run.data for run in tracked_runs(tracked.client, "trial"))
    assert (fell.tags["outcome"], kept.tags["outcome"]) == ("lost abilities", "complete")
    assert fell.metrics["objective"] == fell.metrics["validation/acc"] - 1
    assert {name.partition("/")[0] for name in kept.metrics} == {"validation", "objective", "objective_so_far"}
