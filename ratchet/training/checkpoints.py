"""A stage's checkpoints. Each is a folder that appears whole or not at all, and is checked before it is used.

step-000010/manifest.json    the format's version, and the digests of every other file
step-000010/progress.json    each step's metrics, each kind's state, and the step to go back to after a slip
step-000010/learner/         whatever the learner wrote
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from ratchet.storage.disk import explaining_full_disk, flush, remove_folder
from ratchet.storage.files import check_version
from ratchet.storage.manifests import Digests, digests_of, first_difference
from ratchet.storage.versions import VERSIONS, refuse_newer
from ratchet.storage.write_marks import remove_marks
from ratchet.training.ports import Learner

FORMAT_VERSION = VERSIONS["checkpoint"]
KEPT = 2
"""Number of checkpoints that are kept, so that one is left if the newest turns out to be damaged."""
_MANIFEST, _PROGRESS, _LEARNER = "manifest.json", "progress.json", "learner"
_FALLBACK = "fallback"


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    lasting: int | None = None
    """The step from which a longer stage would go on, whose checkpoint is kept beside the newest."""
    fallback: Callable[[], int | None] = lambda: None
    """Gives the step to which the stage would go back if it slipped, whose checkpoint is kept too."""

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:06}"

    def steps(self) -> list[int]:
        numbers = (path.name.removeprefix("step-") for path in self.folder.glob("step-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def newest(self, at_most: int | None = None) -> Path | None:
        steps = [step for step in self.steps() if at_most is None or step <= at_most]
        return self.path(steps[-1]) if steps else None

    def refuse_newer(self) -> None:
        refuse_newer((self.path(step) / _MANIFEST for step in self.steps()), "checkpoint")

    @property
    def unfinished(self) -> Path:
        return self.folder / ".partial"

    def begin(self, learner: Learner, progress: dict[str, Any]) -> Path:
        """Have the learner start on the next checkpoint, and return the folder that it writes into."""
        self.folder.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.unfinished, ignore_errors=True)
        try:
            with explaining_full_disk(self.folder):
                (self.unfinished / _LEARNER).mkdir(parents=True)
                (self.unfinished / _PROGRESS).write_bytes(to_json(progress | {_FALLBACK: self.fallback()}))
                learner.save_state(self.unfinished / _LEARNER)
        except BaseException:
            shutil.rmtree(self.unfinished, ignore_errors=True)
            raise
        return self.unfinished / _LEARNER

    def complete(self, step: int) -> None:
        """Make the checkpoint that was begun appear. The learner must have written all of it."""
        remove_marks(self.unfinished / _LEARNER)
        manifest = {"version": FORMAT_VERSION, **digests_of(self.unfinished).model_dump(exclude_defaults=True)}
        (self.unfinished / _MANIFEST).write_bytes(to_json(manifest, indent=1))
        flush(*self.unfinished.rglob("*"), self.unfinished)
        self.unfinished.rename(self.path(step))
        flush(self.folder, self.folder.parent)
        for old in set(self.steps()[:-KEPT]) - {self.lasting, self.fallback()}:
            remove_folder(self.path(old))

    def load_step(self, step: int, learner: Learner) -> dict[str, Any] | None:
        """Load a step's checkpoint into the learner and return its progress, or return None if it is damaged."""
        return None if _damage(self.path(step)) else _loaded(self.path(step), learner)

    def load(self, learner: Learner, say: Callable[[str], None]) -> dict[str, Any] | None:
        """Load the newest undamaged checkpoint into the learner, and return the progress that was saved with it."""
        for step in reversed(self.steps()):
            path = self.path(step)
            if not (damage := _damage(path)):
                return _loaded(path, learner)
            # The damaged checkpoint is moved aside, or pruning would count it as one of those that are kept.
            remove_folder(self.folder / "damaged")
            path.rename(self.folder / "damaged")
            instead = "The one before it is used" if self.steps() else "There is no other, so the stage starts again"
            say(f"The checkpoint {path} is damaged: {damage}. {instead}.")
        return None


def with_fallback(checkpoint: Path) -> list[Path]:
    """List a checkpoint after the one beside it, if any, to which a stage that goes on from it could go back."""
    try:
        step = json.loads((checkpoint / _PROGRESS).read_bytes()).get(_FALLBACK)
    except (OSError, ValueError):
        # Loading a damaged checkpoint says what is wrong with it.
        step = None
    fallback = Checkpoints(checkpoint.parent).path(step) if step else checkpoint
    return [fallback, checkpoint] if fallback != checkpoint and fallback.is_dir() else [checkpoint]


def _loaded(checkpoint: Path, learner: Learner) -> dict[str, Any]:
    learner.load_state(checkpoint / _LEARNER)
    progress = dict(json.loads((checkpoint / _PROGRESS).read_bytes()))
    progress.pop(_FALLBACK, None)
    return progress


def _damage(checkpoint: Path) -> str | None:
    try:
        manifest = json.loads((checkpoint / _MANIFEST).read_bytes())
        check_version({"version": int(manifest["version"])}, FORMAT_VERSION, checkpoint)
        listed = Digests.model_validate(manifest)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return f"{_MANIFEST} cannot be read"
    return first_difference(checkpoint, listed)
