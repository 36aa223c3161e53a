"""A node is one result that a run needs. It declares its inputs, its key and the function that builds it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from ratchet.config.schema import Config
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.runtime.runtime import Runtime


class Inputs(Protocol):
    """Gives a node the results of other nodes. Each is computed when it is first asked for."""

    runtime: Runtime

    def folder(self, node: "Node") -> Path: ...

    def snapshot(self, agent: "Node | Snapshot") -> Snapshot: ...


@dataclass(frozen=True)
class DvcStage:
    """What dvc.yaml says of a node, beside its inputs."""

    name: str
    output: Path
    """The folder within outputs/ that gets a copy of the result."""
    keys: Sequence[str]
    """The parts of params.yaml that the node reads."""
    envs: Sequence[str]
    """The environments whose code and files the node reads."""
    settings: object = ()
    """Any other settings that name files which the node reads."""
    files: Sequence[str] = ()
    """The files of the result that are copied. By default, all are."""
    needed_file: str = ""
    """The one file that later stages depend on. By default, they depend on the whole folder."""


@dataclass(frozen=True)
class SideJob:
    """What a second process needs to build a node, and what decides whether it may."""

    node: "Node"
    """A copy that takes nothing from other nodes."""
    env: str
    episodes: int
    needs_model: bool


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """Two nodes of a run are the same if they have the same title."""

    verb: ClassVar[str]
    makes_agent: ClassVar[bool] = False

    subject: str

    @property
    def title(self) -> str:
        return f"{self.verb} {self.subject}".strip()

    @property
    def inputs(self) -> list["Node"]:
        """The nodes that its fields hold, alone or in a tuple. These are the edges of the graph."""
        parts = (part for value in vars(self).values() for part in (value if isinstance(value, tuple) else [value]))
        return [part for part in parts if isinstance(part, Node)]

    @abstractmethod
    def key(self, inputs: Inputs) -> str:
        """Hash all that the result depends on. The store keeps the result under this name."""

    @abstractmethod
    def build(self, inputs: Inputs, folder: Path) -> None:
        """Write the result into an empty folder."""

    def checkpoints(self, inputs: Inputs) -> Path | None:
        """Give the folder in which an unfinished `build` keeps its checkpoints, if it keeps any."""
        return None

    def side_job(self, inputs: Inputs) -> SideJob | None:
        """A node without one is always built by the run's own process."""
        return None

    def dvc_stage(self, config: Config) -> DvcStage | None:
        """A node with no stage of its own is computed within the stage that needs it."""
        return None

    def __hash__(self) -> int:
        return hash(self.title)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other.title == self.title
