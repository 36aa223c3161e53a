"""Lets training go on while a checkpoint is written, hashed and put in its place."""

import os
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self

from ratchet.storage.disk import explaining_full_disk
from ratchet.storage.write_marks import all_have_written, one_has_failed
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.ports import Learner

_BRIEF_SECONDS = 0.5
"""A checkpoint that takes no longer is awaited, so that observers find it with its own step."""
_STALLED_SECONDS = 60.0
"""After a failure, a checkpoint whose files have not grown for so long is taken to have lost its writer."""
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.002, 0.5


class CheckpointWriter:
    """Writes one checkpoint at a time. However its `with` block ends, the last one is finished if it can be."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        learner: Learner,
        say: Callable[[str], None],
        on_written: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_written` is called from another thread, as soon as a checkpoint has appeared."""
        self._checkpoints, self._learner, self._say, self._on_written = checkpoints, learner, say, on_written
        self._pending: _Pending | None = None
        self.longest_seconds: float | None = None
        """The longest time that a checkpoint has taken from its start until it appeared."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.finish()
        elif pending := self._pending:
            # The learner is not called, since its ranks may be waiting for one that has failed.
            try:
                if not pending.completes_unasked():
                    self._say(f"The checkpoint after step {pending.step} could not be finished.")
            finally:
                self._close(pending)

    def start(self, step: int, progress: dict[str, Any]) -> None:
        self.finish()
        started = time.monotonic()
        learner_folder = self._checkpoints.begin(self._learner, progress)
        self._pending = _Pending(self._checkpoints, step, learner_folder, started, self._on_written)
        if wait([self._pending.seconds], _BRIEF_SECONDS).done or one_has_failed(learner_folder):
            self.finish()

    def finish(self) -> None:
        """Return once the checkpoint that was last started has appeared, or raise what went wrong with it."""
        if not (pending := self._pending):
            return
        try:
            with explaining_full_disk(self._checkpoints.folder):
                self._learner.wait_until_saved()
                pending.is_written.set()
                self.longest_seconds = max(pending.seconds.result() or 0.0, self.longest_seconds or 0.0)
        except Exception:
            # After Ctrl-C, which is no Exception, the checkpoint is still to be finished.
            self._close(pending)
            raise
        self._close(pending)

    def _close(self, pending: "_Pending") -> None:
        pending.is_given_up.set()
        wait([pending.seconds])
        shutil.rmtree(self._checkpoints.unfinished, ignore_errors=True)
        self._pending = None


class _Pending:
    """A thread that completes a checkpoint as soon as the learner has written it, which is often within a step."""

    def __init__(
        self, checkpoints: Checkpoints, step: int, learner_folder: Path, started: float, on_written: Callable[[], None]
    ) -> None:
        self.step, self._checkpoints, self._learner_folder = step, checkpoints, learner_folder
        self.is_written, self.is_given_up = threading.Event(), threading.Event()
        thread = ThreadPoolExecutor(1, "checkpoint")
        self.seconds = thread.submit(copy_context().run, self._complete, started, on_written)
        thread.shutdown(wait=False)

    def _complete(self, started: float, on_written: Callable[[], None]) -> float | None:
        pause = _FIRST_POLL_SECONDS
        while not (self.is_written.wait(pause) or all_have_written(self._learner_folder)):
            if self.is_given_up.is_set() or one_has_failed(self._learner_folder):
                return None
            pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
        self.is_written.set()
        self._checkpoints.complete(self.step)
        on_written()
        return time.monotonic() - started

    def completes_unasked(self) -> bool:
        size = self._written_bytes()
        while not wait([self.seconds], _STALLED_SECONDS).done:
            if size == (size := self._written_bytes()) and not self.is_written.is_set():
                return False
        return self.seconds.exception() is None and self.seconds.result() is not None

    def _written_bytes(self) -> int:
        total = 0
        for folder, _, names in os.walk(self._learner_folder):
            for name in names:
                # A mark may just have been renamed.
                with suppress(FileNotFoundError):
                    total += Path(folder, name).stat().st_size
        return total
