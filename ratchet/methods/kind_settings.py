"""The base of each kind's settings. Through it a kind tells the rest of Ratchet what it needs."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings
from ratchet.envs.base import Environment
from ratchet.methods.anchor import AnchorSettings
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind
from ratchet.training.watch import WatchSettings


@dataclass(frozen=True)
class Needs:
    """What Ratchet prepares or checks before a kind trains. A setting of type LlmSettings declares an endpoint."""

    demonstrations: bool = False
    """The environment's demonstrations are collected and checked, and the kind finds them in the stage."""
    episodes: bool = False
    """The kind learns from the episodes that other kinds play."""
    rival_episodes: bool = False
    """The kind learns nothing unless each task is played at least twice."""
    validation_tasks: bool = False
    """The kind plays validation tasks, so they must exist, and they enter the stage's key."""
    earlier_envs: bool = False
    """The kind also plays the earlier environments whose skills are in the bank."""
    anchor: AnchorSettings | None = None
    """The base model writes text with these settings, and the kind finds it in `stage.base_samples`."""
    replays: bool = False
    """The kind plays earlier stages' training tasks, and finds their environments in `stage.earlier`."""
    watch: WatchSettings | None = None
    """Earlier environments and probes are measured during the stage, which is mended if it has slipped."""
    unplayable: tuple[str, ...] = ()
    """Earlier environments that neither the replays nor the watch may play."""
    row_gradients: bool = False
    """The kind calls the learner's `consolidate`, which DeepSpeed cannot serve, and whose penalty takes GPU memory."""
    fixed_length: str = ""
    """What the kind derives from the number of steps, if anything. Such a stage cannot be given more steps later."""


class KindSettings(Settings):
    """A subclass declares the kind's settings as fields, and defines `build`. All other methods are optional."""

    axis: ClassVar[str | None] = None
    """The only axis that takes the kind. With None, any does, and `ratchet study` cannot place it by name."""
    is_empty: ClassVar[bool] = False
    """Whether the kind stands for an axis that is turned off."""
    trains_alone: ClassVar[bool] = False
    """Whether the kind, on the supervision axis, trains in place of a backbone."""
    plays_episodes: ClassVar[bool] = True
    """Whether a kind that trains alone also plays episodes, from which other kinds could learn."""
    only_protects: ClassVar[bool] = False
    """Whether the kind, on the retention axis, does nothing in a stage that has no earlier stage and no anchor."""
    freezes_earlier: ClassVar[bool] = False
    """Whether, on the retention axis, earlier environments go on being played by the weights from before the stage."""

    kind: str = ""
    _code: str = ""
    _source_files: tuple[Path, ...] = ()

    @abstractmethod
    def build(self) -> Kind:
        """Make the object whose hooks the loop calls. Each environment of each stage gets its own."""

    def needs(self) -> Needs:
        return Needs()

    def method_conflict(self, method: Mapping[str, "KindSettings"]) -> str | None:
        """Say why the kind means nothing beside the others, which `method` lists by axis."""
        return None

    def training_conflict(self, train: TrainSettings) -> str | None:
        """Say why the kind cannot work with these training settings."""
        return None

    def check_environment(self, name: str, env: Environment) -> None:
        """Raise a RatchetError if the kind cannot train on this environment. It is called before any training."""

    def without_demonstrations(self, name: str, task_count: int, train: TrainSettings) -> Iterable[str]:
        """Where the kind needs demonstrations and an environment has none, refuse, or tell the user what follows."""
        raise RatchetError(
            f"{self.kind} needs demonstrations, and {name} has none. Give it an expert, or set "
            f"envs.{name}.demonstrations."
        )

    def lasting_steps(self, steps: int) -> int:
        """Count the first steps of a stage that the kind trains just as it would in any longer stage."""
        return steps

    def default_search(self, train: TrainSettings) -> dict[str, dict[str, Any]]:
        """Give the ranges of the kind's settings that a sweep searches where sweep.space is empty."""
        return {}

    def levels(self, train: TrainSettings) -> dict[str, Sequence[float]]:
        """For each setting that acts only in steps, give the values at which its effect changes."""
        return {}

    @property
    def source_files(self) -> tuple[Path, ...]:
        """The user's own modules that a kind from outside Ratchet is made of."""
        return self._source_files

    def unwritten_inputs(self) -> dict[str, str]:
        # No field can have a name with a space in it.
        return {"source code": self._code} if self._code else {}


class EmptySettings(KindSettings):
    is_empty = True

    def build(self) -> Kind:
        return Kind()
