"""The direct runner. It takes a result from the workspace's store, else from the shared one, else builds it at once."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ratchet.common.progress import Progress
from ratchet.config.workspace import Workspace
from ratchet.storage.disk import remove_folder
from ratchet.tasks.graph.node import Inputs, Node
from ratchet.tasks.sharing.shared_store import SharedStore
from ratchet.tasks.sharing.transfers import Sharing

Result = TypeVar("Result")
Build = Callable[[Path], None]


class Runner:
    def __init__(self, workspace: Workspace, progress: Progress | None = None) -> None:
        self.workspace, self.progress = workspace, progress or Progress()
        self.ready: Mapping[Node, Path] = {}
        """The results that this runner holds already, whatever their keys."""
        self._sharing = Sharing(store, self.progress.say) if (store := SharedStore.named()) else None

    def required_agents(self, inputs: Inputs) -> dict[str, Path]:
        """Give the folder of each row that the run may hold only with the weights that are there."""
        return {}

    def do(self, verb: str, subject: str, action: Callable[[], Result], after: Sequence[Node] = ()) -> Result:
        """Carry out what has an effect, and no result to keep."""
        return action()

    def group(self, flow: str, title: str, action: Callable[[], Result], after: Sequence[Node] = ()) -> Result:
        """Carry out several nodes that belong together, such as those of a stage."""
        return action()

    def has(self, key: str) -> bool:
        """Tell whether `result` has nothing left to do."""
        return self.workspace.store.has(key) and (not self._sharing or self._sharing.has_result(key))

    def result(self, node: Node, key: str, build: Build, checkpoints: Path | None = None) -> Path:
        def fill(folder: Path) -> None:
            if self._sharing and self._sharing.fetch_result(key, folder):
                return
            if self._sharing and checkpoints:
                self._sharing.fetch_checkpoint(checkpoints.name, checkpoints)
                # This disk's may be the further on, if the store was away when it was written.
                self.share_checkpoint(checkpoints)
            build(folder)

        try:
            result = self.workspace.store.get(key, fill)
            self.share(lambda: key)
        finally:
            # After a stop too, since this disk may be about to go with its machine.
            if self._sharing:
                self._sharing.outbox.catch_up()
        # Only now, so that a kill while the result is written costs no training.
        if checkpoints:
            remove_folder(checkpoints)
        return result

    def share(self, find_key: Callable[[], str]) -> None:
        """Send a stored result to the shared store, if there is one. An outage may have kept it from an earlier run."""
        if self._sharing and self.workspace.store.has(key := find_key()):
            self._sharing.send_result(key, self.workspace.store.path(key))

    def share_checkpoint(self, checkpoints: Path) -> None:
        if self._sharing:
            self._sharing.send_checkpoint(checkpoints.name, checkpoints)

    def deliver(self) -> None:
        """Wait for what an outage has kept from the shared store."""
        if self._sharing:
            self._sharing.outbox.deliver()
