"""Carries out steps: from the workspace's store, else from the shared one, else by computing them."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ratchet.disk import remove_folder
from ratchet.errors import OutageError
from ratchet.progress import Progress
from ratchet.tasks.shared_store import DamagedError, SharedStore
from ratchet.tasks.steps import Job
from ratchet.training.checkpoints import Checkpoints
from ratchet.workspace import Workspace

Result = TypeVar("Result")


@dataclass(frozen=True)
class Step:
    kind: str
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}".strip()


class Runner:
    """This one does each step at once, in this process. Prefect and DVC each have their own."""

    def __init__(self, workspace: Workspace, progress: Progress | None = None) -> None:
        self.workspace, self.progress = workspace, progress or Progress()
        self._shared = SharedStore.named()
        self._shared_checkpoint: Path | None = None

    def do(self, step: Step, action: Callable[[], Result]) -> Result:
        """A step that has an effect, and no result to keep."""
        return action()

    def has(self, job: Job) -> bool:
        """Whether `result` has nothing left to do."""
        try:
            return self.workspace.store.has(job.key) and (not self._shared or self._shared.has(f"results/{job.key}"))
        except OutageError:
            return False

    def result(self, step: Step, job: Job) -> Path:
        result = self.workspace.store.get(job.key, lambda folder: self._fill(job, folder))
        # Only now, so that a kill while the result is written costs no training.
        if job.checkpoint:
            remove_folder(job.checkpoint)
        self._share(job, result)
        return result

    def share_checkpoint(self, job: Job) -> None:
        """To be called now and then while `job` is built. Training goes on if the upload fails."""
        if not (self._shared and job.checkpoint and (steps := Checkpoints(job.checkpoint).steps())):
            return
        if (newest := Checkpoints(job.checkpoint).path(steps[-1])) != self._shared_checkpoint:
            self._shared_checkpoint = newest
            files = {one.relative_to(job.checkpoint).as_posix(): one for one in newest.rglob("*") if one.is_file()}
            try:
                self._shared.upload(f"resume/{job.key}", files, replace=True)
            except OutageError as error:
                self.progress.say(f"The checkpoint is on this disk only. {error}")

    def _fill(self, job: Job, folder: Path) -> None:
        if self._shared:
            with self._doing_without(f"results/{job.key}"):
                if self._shared.download(f"results/{job.key}", folder):
                    return
            shutil.rmtree(folder)
            folder.mkdir()
            if job.checkpoint and not Checkpoints(job.checkpoint).steps():
                with self._doing_without(f"resume/{job.key}"):
                    if self._shared.download(f"resume/{job.key}", job.checkpoint):
                        self.progress.say("Going on from another worker's checkpoint.")
        job.build(folder)

    @contextmanager
    def _doing_without(self, name: str) -> Iterator[None]:
        assert self._shared
        try:
            yield
        except DamagedError as error:
            self.progress.say(f"{error}, so it is computed again.")
            self._shared.delete(name)

    def _share(self, job: Job, result: Path) -> None:
        if self._shared and not self._shared.has(f"results/{job.key}"):
            files = {path.relative_to(result).as_posix(): path for path in result.rglob("*") if path.is_file()}
            self._shared.upload(f"results/{job.key}", files)
            if job.checkpoint:
                with suppress(OutageError):
                    self._shared.delete(f"resume/{job.key}")
