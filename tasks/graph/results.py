"""Where one run takes a step's result from: its own folder, or else the runner, if the user's files are unchanged."""

from dataclasses import replace
from pathlib import Path

from ratchet.results.own_files import edits_to, read_own_files
from ratchet.storage.disk import link_folder
from ratchet.tasks.engines.own_files import key_after
from ratchet.tasks.graph.runner import Runner, Step
from ratchet.tasks.graph.steps import Job

_AGENT_STEPS = ("build", "train")


class Results:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._kept: Path | None = None
        self._built: set[str] = set()

    def keep_in(self, folder: Path) -> None:
        """From now on, link each result there, so that deleting the store has nothing measured a second time."""
        self._kept = folder

    def get(self, step: Step, job: Job) -> Path:
        """A key cannot cover a file that an environment opens during an episode, so that is checked afterwards."""
        kept = self._kept / job.key if self._kept and step.kind not in _AGENT_STEPS else None
        folder = kept if kept and kept.is_dir() else self._runner.result(step, self._noting(job))
        # DVC answers with a folder of its own, and judges for itself whether that is current.
        if folder.name != job.key:
            return folder
        if job.key not in self._built and (edits := edits_to(read_own_files(folder), self._runner.workspace.root)):
            return self.get(step, replace(job, key=key_after(job.key, edits)))
        if folder == kept:
            self._runner.share(job.key)
        elif kept:
            link_folder(folder, kept)
        return folder

    def _noting(self, job: Job) -> Job:
        def build(folder: Path) -> None:
            job.build(folder)
            self._built.add(job.key)

        return replace(job, build=build)
