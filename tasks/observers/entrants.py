"""The agents that a promotion sets side by side: the candidate, and every version that has been the champion."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ratchet.config.schema import Config, envs_of
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.graph.node import Node
from ratchet.tasks.tracking.registry import Registry, recorded_success

_SCORE_TAG = "ratchet.score"


@dataclass(frozen=True)
class RunAgent:
    """An agent of the run in progress."""

    title: str
    agent: Node | Snapshot
    config: Config


class Champion:
    """A present or former champion. Its files are downloaded only if it has to play, or to say how it did."""

    def __init__(self, registry: Registry, version: ModelVersion, root: Path) -> None:
        self.title = f"version {version.version}"
        self._registry, self._version, self._root = registry, version, root

    @cached_property
    def _stored(self) -> StoredAgent:
        return StoredAgent.of(self._registry.download(self._version))

    @property
    def agent(self) -> Snapshot:
        return self._stored.snapshot

    @cached_property
    def config(self) -> Config:
        return self._stored.config(self._root)

    @property
    def envs(self) -> Set[str]:
        """The environments that it was judged on. A version that was given the alias by hand has only its stages."""
        return recorded_success(self._version).keys() or dict.fromkeys(envs_of(self.config.stages)).keys()

    def recorded(self, conditions: str) -> float | None:
        """Give its mean score under these conditions, or None if it has only been measured under others."""
        score = self._version.tags.get(f"{_SCORE_TAG}.{conditions}")
        return None if score is None else float(score)

    def record(self, conditions: str, score: float) -> None:
        self._registry.tag(self._version, score_tag(conditions, score))


Entrant = RunAgent | Champion


def score_tag(conditions: str, score: float) -> dict[str, str]:
    return {f"{_SCORE_TAG}.{conditions}": repr(score)}
