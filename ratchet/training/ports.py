"""All that the loop and the kinds know of a model. `ratchet.models` implements it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ratchet.episodes import Reply
from ratchet.prompts.codec import Tokens
from ratchet.training.samples import Row, Sample

NEIGHBOURS = 8
"""Slots go to samplers and servers in runs of this many, since a group's episodes lie together and share a prefix."""


@dataclass(frozen=True, slots=True)
class Request:
    slot: int
    """Requests in one slot may share a cache, so an episode keeps to one."""
    prompt: Tokens
    choices: Collection[Tokens] | None
    max_tokens: int
    seed: int


class Sampler(Protocol):
    width: int
    """The number of slots."""

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]: ...

    def reset(self) -> None:
        """Drop every cache, since the weights may have changed."""


class Replica(Sampler, Protocol):
    """A sampler with its own copy of the weights."""

    def load_weights(self, folder: Path) -> None:
        """Take on a Hugging Face model or adapter, of the shape that it was opened with, and drop every cache."""

    def close(self) -> None: ...


class Learner(Protocol):
    weights_version: int
    """Changes whenever the weights do."""

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        """One optimiser step for each mini-batch. Returns each term's value over them all, and diagnostics."""

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        """The present log-probability of each row's targets, with no gradient."""

    def features(self, rows: Sequence[Row]) -> list[list[list[float]]]:
        """The last hidden state from which each target is predicted."""

    def start_afresh(self) -> None:
        """As at the start of a stage: the present weights become the KL reference, and the optimiser forgets."""

    def save_model(self, folder: Path) -> None:
        """As a Hugging Face model or adapter."""

    def save_state(self, folder: Path) -> None:
        """Write the weights, the optimiser and the reference into an empty folder."""

    def load_state(self, folder: Path) -> None: ...
