"""Carries out steps: from the workspace's store, else from the shared one, else by computing them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ratchet.common.progress import Progress
from ratchet.config.workspace import Workspace
from ratchet.storage.disk import remove_folder
from ratchet.tasks.graph.steps import Job
from ratchet.tasks.sharing.shared_store import SharedStore
from ratchet.tasks.sharing.transfers import Sharing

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
        self._sharing = Sharing(store, self.progress.say) if (store := SharedStore.named()) else None

    def trained_agents(self) -> dict[str, Path]:
        """The rows that this runner holds already, and will answer with whatever their keys."""
        return {}

    def do(self, step: Step, action: Callable[[], Result]) -> Result:
        """A step that has an effect, and no result to keep."""
        return action()

    def has(self, job: Job) -> bool:
        """Whether `result` has nothing left to do."""
        return self.workspace.store.has(job.key) and (not self._sharing or self._sharing.has_result(job.key))

    def result(self, step: Step, job: Job) -> Path:
        try:
            result = self.workspace.store.get(job.key, lambda folder: self._fill(job, folder))
            if self._sharing:
                self._sharing.send_result(job.key, result)
        finally:
            # After a stop too, since this disk may be about to go with its machine.
            if self._sharing:
                self._sharing.outbox.catch_up()
        # Only now, so that a kill while the result is written costs no training.
        if job.checkpoint:
            remove_folder(job.checkpoint)
        return result

    def share(self, key: str) -> None:
        """For a result that a run holds already, and that an outage may have kept from the shared store."""
        if self._sharing and self.workspace.store.has(key):
            self._sharing.send_result(key, self.workspace.store.path(key))

    def share_checkpoint(self, job: Job) -> None:
        """To be called now and then while `job` is built."""
        if self._sharing and job.checkpoint:
            self._sharing.send_checkpoint(job.key, job.checkpoint)

    def deliver(self) -> None:
        """Wait for what an outage has kept from the shared store."""
        if self._sharing:
            self._sharing.outbox.deliver()

    def _fill(self, job: Job, folder: Path) -> None:
        if self._sharing:
            if self._sharing.fetch_result(job.key, folder):
                return
            if job.checkpoint:
                self._sharing.fetch_checkpoint(job.key, job.checkpoint)
        job.build(folder)
