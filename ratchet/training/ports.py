"""The interfaces through which the training loop and the methods use a model. `ratchet.models` implements them."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from ratchet.episodes import Reply
from ratchet.prompts.codec import Codec, Tokens
from ratchet.training.samples import Row, Sample, TopTokens

NEIGHBOURS = 8
"""Number of consecutive slots that go to one sampler, since a group's episodes are adjacent and share a prefix."""


@dataclass(frozen=True, slots=True)
class Request:
    slot: int
    """The sampler's slot for the request. An episode keeps to one slot, so that its KV cache can be reused."""
    prompt: Tokens
    choices: Collection[Tokens] | None
    max_tokens: int
    seed: int
    stop_texts: tuple[str, ...] = ()
    """A reply also ends with the token that completes one of these."""


Submit = Callable[[Request, float], Future[Reply]]
"""Starts on one request at a temperature, and returns at once."""


def sample_together(submit: Submit, requests: Sequence[Request], temperature: float) -> list[Reply]:
    """Sample a whole round from an engine that batches continuously. An error withdraws the other requests."""
    replies: list[Future[Reply]] = []
    try:
        replies.extend(submit(request, temperature) for request in requests)
        return [reply.result() for reply in replies]
    finally:
        for reply in replies:
            reply.cancel()


class Sampler(Protocol):
    width: int
    """The most requests that can be sampled at once."""

    @property
    def submit(self) -> Submit | None:
        """How to add a request to an engine that batches continuously. It is None if the sampler takes whole rounds."""

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]: ...

    def prefill_share(self) -> float:
        """The share of the sampling time since the last reset that went to reading prompts, and not to decoding."""

    def reset(self) -> None:
        """Drop every cache, since the weights may have changed."""


@dataclass(frozen=True)
class Inlet:
    """How a learner's weights are streamed into one vLLM engine."""

    backend: Literal["ipc", "nccl"]
    workers: int
    """Number of the engine's GPUs."""
    call: Callable[[str, dict[str, Any]], object]
    """Calls a method of vLLM's weight transfer. For NCCL it can be pickled, and so be used by a learner's rank."""


class Replica(Sampler, Protocol):
    """A sampler with its own copy of the weights."""

    def load_weights(self, folder: Path) -> None:
        """Load a Hugging Face model or adapter of the same architecture, and drop every cache."""

    def switch_to(self, source: Path | str) -> bool:
        """Become as if just opened on another source of the same build. Return False if that needs a new start."""

    def open_inlet(self) -> Inlet | None:
        """Get ready to be streamed a whole model, or return None if only a folder will do."""

    def close_inlet(self) -> None:
        """Drop every cache, now that the weights have been streamed."""

    def sleep(self) -> None:
        """Leave the GPU's memory to others until `wake`, if the GPU is shared."""

    def wake(self) -> None:
        """Get ready to sample. Raise WorkerLostError if the engine has been lost."""

    def close(self) -> None: ...


class ModelCodec(Codec, Protocol):
    has_template: bool
    text_opening: Tokens
    """What the tokenizer puts before a plain text, if anything."""


@dataclass(frozen=True, slots=True)
class ScoredDocument:
    id: str
    text: str
    """The document's longest field."""
    scores: dict[str, float]
    """The document's score on each of the task's metrics that run from 0 to 1, where higher is better."""


class FrozenModel(Sampler, Protocol):
    """A model that is used only for inference, by a probe or as a teacher."""

    @property
    def codec(self) -> ModelCodec: ...

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        """The log-probability of each row's targets."""

    def top_tokens(self, rows: Sequence[Row], count: int) -> list[TopTokens]:
        """The `count` likeliest tokens at each row's targets."""

    def lm_eval(self, task: str, folder: Path | None, limit: int | None, shots: int | None) -> list[ScoredDocument]:
        """Run a task of lm-evaluation-harness. `folder` holds task files beside those that come with it."""


class Learner(Protocol):
    @property
    def weights_version(self) -> int:
        """A counter that changes whenever the weights do."""

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        """Take an optimiser step on each mini-batch. Return each loss term's value over them all, and diagnostics."""

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        """The present log-probability of each row's targets, with no gradient."""

    def features(self, rows: Sequence[Row]) -> list[list[list[float]]]:
        """The last hidden state from which each target is predicted."""

    def top_tokens(self, rows: Sequence[Row], count: int) -> list[TopTokens]:
        """The `count` likeliest tokens at each row's targets, under the row's masks and temperature."""

    def steer_around(self, rows: Sequence[Row]) -> None:
        """With Muon: later updates avoid the directions that would change what the model predicts on these rows."""

    def consolidate(self, groups: Sequence[Sequence[Row]], coefficient: float) -> None:
        """Without ZeRO: add coefficient · ½ Σ F · (θ − θ_now)² to the loss of every later optimiser step.

        F is the diagonal Fisher information for each target of a group's rows, summed over the groups.
        """

    def mark_weights(self) -> None:
        """Keep a copy of the trained weights as they are now, for `blend_with_marked`."""

    def blend_with_marked(self, share: float) -> None:
        """Set each trained weight to `share` of its present value, and the rest of its marked one."""

    def start_afresh(self) -> None:
        """Make the current weights the KL reference and reset the optimiser state, as at the start of a stage."""

    def save_model(self, folder: Path) -> None:
        """Save the weights as a Hugging Face model or adapter."""

    def save_state(self, folder: Path) -> None:
        """Start to write the weights, and all else that later calls depend on, into an empty folder."""

    def wait_until_saved(self) -> None:
        """Return once `save_state` has written everything, or raise its error. Call it from the training thread."""

    def load_state(self, folder: Path) -> None: ...


class SendingLearner(Learner, Protocol):
    """A learner whose samplers have their own copy of the weights. It sends them in the precision of a forward pass."""

    trains_adapter: bool

    def write_weights(self, folder: Path) -> None:
        """Write a Hugging Face model or adapter for `Replica.load_weights`."""

    def stream_weights(self, inlets: Sequence[Inlet]) -> None: ...
