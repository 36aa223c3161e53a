"""Sends the files whose hashes a run records to DVC's remote, so that each of those hashes can be fetched."""

from collections.abc import Iterable
from pathlib import Path

from dvc.repo import Repo
from dvc_data.hashfile.hash_info import HashInfo

from ratchet.common.errors import OutageError
from ratchet.common.progress import Progress
from ratchet.config.operations import PublishSettings
from ratchet.config.workspace import Workspace
from ratchet.tasks.tracking.versioning import cache_by_hash, dvc_lock, has_remote


class RecordedFiles:
    """Files are sent by hash, so no .dvc file changes, and a new version of a folder costs only its new files."""

    def __init__(self, workspace: Workspace, settings: PublishSettings, progress: Progress) -> None:
        self._workspace, self._say = workspace, progress.say
        self._is_on = settings.enabled and settings.push and has_remote(workspace.root)
        self.waiting: set[HashInfo] = set()
        """What is in DVC's cache, and has not reached the remote."""

    def send(self, paths: Iterable[Path | None]) -> None:
        """Take the files as they are now. An outage stops nothing, and leaves these and all later ones to `deliver`."""
        if not self._is_on:
            return
        has_failed = bool(self.waiting)
        self.waiting |= cache_by_hash(self._workspace, (path for path in paths if path and path.exists()))
        try:
            if not has_failed:
                self.deliver()
        except OutageError as error:
            self._say(str(error))

    def deliver(self) -> None:
        if not self.waiting:
            return
        try:
            with dvc_lock(self._workspace), Repo(str(self._workspace.root)) as repo:
                # A remote with `version_aware` keeps files by their paths, and has no place for a hash.
                failed = () if repo.cloud.get_remote().fs.version_aware else repo.cloud.push(self.waiting).failed
        # Each kind of remote raises the errors of its own library.
        except Exception as error:
            raise OutageError(f"DVC's remote did not take the run's files: {error}") from error
        if failed:
            raise OutageError(f"DVC's remote did not take {len(failed)} of the run's files.")
        self.waiting.clear()
