"""Puts a finished run's demonstrations and skill banks under DVC, and pushes every file whose hash a run records."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ratchet.results.summary import Summary
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.run import Run
from ratchet.tasks.observers.tracking import Tracking
from ratchet.tasks.runtime.stage_skills import seed_banks
from ratchet.tasks.tracking.lineage import dvc_hashes
from ratchet.tasks.tracking.recorded_files import RecordedFiles
from ratchet.tasks.tracking.versioning import publish

_DATA_SETTINGS = {"file": "dataset", "demonstrations": "own_demonstrations"}
"""The settings of an environment that name data, with their tags. Any other file, such as `mcp`, may hold a key."""


@dataclass
class Publishing(Observer):
    """A file is pushed when its hash is recorded, since the run may be pruned or fail, and the file may be edited."""

    tracking: Tracking

    @contextmanager
    def around_run(self, run: Run) -> Iterator[None]:
        workspace, own = run.runtime.workspace, _own_data(run, run.config.used_envs)
        self._files = RecordedFiles(workspace, run.config.publish, run.runtime.progress)
        self._own_hashes = dvc_hashes(workspace, own) if own else {}
        self.tracking.tracked.tag(self._own_hashes)
        self._files.send([workspace.raw_data, *own.values()])
        yield
        if self._files.waiting:
            run.results.runner.do("push", "", self._files.deliver)

    def data_checked(self, run: Run) -> None:
        self._files.send([*run.demonstrations().values(), *seed_banks(run.runtime.workspace, run.config).values()])

    def stage_trained(self, run: Run, number: int) -> None:
        if (stage := run.config.stages[number]).name not in run.plan.inherited:
            used = {f"dvc.{name}" for name in _own_data(run, stage.envs)}
            self.tracking.stage.tag({tag: md5 for tag, md5 in self._own_hashes.items() if tag in used})
        self._files.send([run.snapshot(number + 1).bank])

    def concluded(self, run: Run, summary: Summary) -> None:
        if not run.config.publish.enabled:
            return
        after = {stage.name: run.snapshot(row) for row, stage in enumerate(run.config.stages, start=1)}
        banks = {name: one.bank for name, one in after.items() if one.bank and one.read_bank().skills}
        files = {"demonstrations": run.demonstrations(), "skills": banks}
        action = partial(publish, run.runtime.workspace, files, run.config.publish.push, run.runtime.progress)
        for pointer in run.results.runner.do("publish", "", action, run.graph.stages[-1:]):
            self.tracking.tracked.log_file(pointer, "dvc")


def _own_data(run: Run, envs: Iterable[str]) -> dict[str, Path]:
    named = {
        f"{tag}.{env}": getattr(run.config.envs[env], key, None) for env in envs for key, tag in _DATA_SETTINGS.items()
    }
    return {name: path for name, path in named.items() if isinstance(path, Path)}
