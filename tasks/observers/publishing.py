"""Puts a finished run's demonstrations and skill banks under DVC."""

from dataclasses import dataclass
from functools import partial

from ratchet.results.summary import Summary
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.run import Run
from ratchet.tasks.observers.tracking import Tracking
from ratchet.tasks.tracking.versioning import publish


@dataclass(frozen=True)
class Publishing(Observer):
    tracking: Tracking

    def concluded(self, run: Run, summary: Summary) -> None:
        if not run.config.publish.enabled:
            return
        after = {stage.name: run.snapshot(row) for row, stage in enumerate(run.config.stages, start=1)}
        banks = {name: one.bank for name, one in after.items() if one.bank and one.read_bank().skills}
        files = {"demonstrations": run.demonstrations(), "skills": banks}
        action = partial(publish, run.runtime.workspace, files, run.config.publish.push, run.runtime.progress)
        for pointer in run.results.runner.do("publish", "", action, run.graph.stages[-1:]):
            self.tracking.tracked.log_file(pointer, "dvc")
