"""What a worker takes from the shared store and gives to it. While the store is away, it does without."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ratchet.common.errors import OutageError
from ratchet.storage.disk import link_folder, remove_folder
from ratchet.storage.files import replacing_folder
from ratchet.storage.weights import changed_weights
from ratchet.tasks.sharing.shared_store import DamagedError, SharedStore
from ratchet.tasks.tracking.outbox import Outbox
from ratchet.training.checkpoints import Checkpoints


class Sharing:
    def __init__(self, store: SharedStore, say: Callable[[str], None]) -> None:
        self._store, self._say = store, say
        self.outbox = Outbox("The shared store", say)
        self._newest_checkpoint: Path | None = None

    def has_result(self, key: str) -> bool:
        with suppress(OutageError):
            return not self.outbox.outage and self._store.has(f"results/{key}")
        return False

    def fetch_result(self, key: str, folder: Path) -> bool:
        return self._fetch(f"results/{key}", folder)

    def fetch_checkpoint(self, key: str, folder: Path) -> None:
        """Download the stage's shared checkpoint, if it is further on than the one on this disk."""
        own = Checkpoints(folder).newest()
        with suppress(OutageError):
            is_further = not self.outbox.outage and self._shared_checkpoint(key) > (own.name if own else "")
            if is_further and self._fetch(f"resume/{key}", folder):
                self._say("Going on from another worker's checkpoint.")

    def send_result(self, key: str, result: Path) -> None:
        def upload() -> None:
            if not (self._store.has(f"results/{key}") or changed_weights(result)):
                self._store.upload(f"results/{key}", _files_in(result))
                with suppress(OutageError):
                    self._store.delete(f"resume/{key}")

        self.outbox.send(upload, result)

    def send_checkpoint(self, key: str, folder: Path) -> None:
        """Queue the newest checkpoint, unless it has been sent. Some are skipped if uploads cannot keep up."""
        if (newest := Checkpoints(folder).newest()) not in (None, self._newest_checkpoint):
            self._newest_checkpoint = newest
            self.outbox.send(partial(self._upload_checkpoint, key, folder), folder)

    def _shared_checkpoint(self, key: str) -> str:
        return max((Path(file).parts[0] for file in self._store.listing(f"resume/{key}")), default="")

    def _upload_checkpoint(self, key: str, folder: Path) -> None:
        theirs = self._shared_checkpoint(key)
        # A worker that met an outage as it started may be behind the one whose checkpoint is there.
        if not (newest := Checkpoints(folder).newest()) or newest.name <= theirs:
            return
        # A copy, since the checkpoint may be pruned before it is up.
        copy = folder.with_name(f".{folder.name}.sending")
        try:
            remove_folder(copy)
            link_folder(newest, copy / newest.name)
            if newest.exists():
                self._store.upload(f"resume/{key}", _files_in(copy), replace=True)
        except (FileNotFoundError, shutil.Error):
            if newest.exists():
                raise
        finally:
            remove_folder(copy)

    def _fetch(self, name: str, folder: Path) -> bool:
        """Leaves `folder` as it was unless all of it comes."""
        if self.outbox.outage:
            return False
        with suppress(OutageError):
            try:
                if self._store.has(name):
                    with replacing_folder(folder) as fresh:
                        if not self._store.download(name, fresh):
                            raise DamagedError(f"{name} has just been deleted from the shared store")
                        if changed_weights(fresh):
                            raise DamagedError(f"{name} in the shared store has other weights than were trained")
                    return True
            except DamagedError as error:
                self._say(f"{error}, so it is computed again.")
                self._store.delete(name)
        return False


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
