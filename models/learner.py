"""Minimises whatever terms the samples carry. It knows no algorithm."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ratchet.errors import RatchetError
from ratchet.files import check_version, replacing_file
from ratchet.models.distribution import log_distribution
from ratchet.models.losses import Predictions
from ratchet.models.policy import Policy
from ratchet.training.samples import ClippedRatio, Loss, Row, Sample

CHECKPOINT_VERSION = 1
# A micro-batch holds no row that is shorter than this share of its longest, so little of it is padding.
_LEAST_FILL = 0.6


@dataclass
class _Targets:
    """The targets of one term, across the rows of a micro-batch."""

    places: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)


class TorchLearner:
    def __init__(self, policy: Policy, weight_decay: float = 0.01, max_grad_norm: float = 1.0) -> None:
        self._policy, self._max_grad_norm = policy, max_grad_norm
        self._weights = policy.trainable()
        self._reference = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._reference_has_moved = False
        self._optimiser = torch.optim.AdamW(self._weights.values(), weight_decay=weight_decay, fused=True)

    def start_afresh(self) -> None:
        for name, weight in self._weights.items():
            self._reference[name].copy_(weight.detach())
        self._reference_has_moved = True
        self._optimiser.state.clear()

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        if self._policy.bfloat16:
            minibatches = [self._rescored(samples) for samples in minibatches]
        for samples in minibatches:
            # A mini-batch is a K-th of the update, and stands for all of it.
            for name, value in self.accumulate_gradients(samples, scale=len(minibatches)).items():
                totals[name] += value
            norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self._max_grad_norm)
            if not norm.isfinite():
                raise RatchetError("The gradient is not finite. Lower train.learning_rate.")
            self._optimiser.step()
            self._optimiser.zero_grad()
            totals["gradient_norm"] += norm.item() / len(minibatches)
        return dict(totals)

    def _rescored(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """In bfloat16 the sampler's probabilities are off by several percent, which would eat the clip range."""
        if not any(isinstance(term.loss, ClippedRatio) for sample in samples for term in sample.terms):
            return samples
        scores = self.score([sample.row for sample in samples])
        return [
            replace(sample, row=replace(sample.row, sampled_log_probs=tuple(own)))
            for sample, own in zip(samples, scores, strict=True)
        ]

    def accumulate_gradients(self, samples: Sequence[Sample], scale: float = 1.0) -> Mapping[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for members in self._microbatches([sample.row for sample in samples]):
            batch = [samples[number] for number in members]
            predictions = self._predict([sample.row for sample in batch])
            objective = torch.zeros((), device=self._policy.device)
            for (name, coefficient, loss), targets in _by_term(batch).items():
                places = torch.tensor(targets.places, device=self._policy.device)
                losses = predictions.losses(loss, places, targets.advantages)
                value = losses @ losses.new_tensor(targets.weights)
                objective = objective + coefficient * value
                totals[f"loss/{name}"] += value.item()
            (scale * objective).backward()
            totals["loss/total"] += objective.item()
        return totals

    @torch.no_grad()
    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        return self._per_row(rows, part=1)

    @torch.no_grad()
    def features(self, rows: Sequence[Row]) -> list[list[list[float]]]:
        return self._per_row(rows, part=2)

    def _per_row(self, rows: Sequence[Row], part: int) -> list[list[Any]]:
        results: list[list[Any]] = [[] for _ in rows]
        for members in self._microbatches(rows):
            values = iter(self._forward([rows[number] for number in members])[part].tolist())
            for number in members:
                results[number] = list(islice(values, len(rows[number].positions)))
        return results

    def _microbatches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        members: list[int] = []
        for number in sorted(range(len(rows)), key=lambda number: -len(rows[number].tokens)):
            longest = len(rows[members[0]].tokens) if members else 0
            full = longest * (len(members) + 1) > self._policy.settings.microbatch_tokens
            if full or (len(rows[number].tokens) < _LEAST_FILL * longest and longest * len(members) > 512):
                yield members
                members = []
            members.append(number)
        if members:
            yield members

    def _predict(self, rows: Sequence[Row]) -> Predictions:
        def reference() -> Tensor:
            with torch.no_grad():
                return self._forward(rows, self._reference)[1]

        distribution, log_probs, _ = self._forward(rows)
        sampled = log_probs.new_tensor([log_prob for row in rows for log_prob in row.sampled_log_probs])
        return Predictions(distribution, log_probs, sampled, reference)

    def _forward(
        self, rows: Sequence[Row], weights: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each target: the log-distribution, its own log-probability, and the hidden state."""
        device, length = self._policy.device, max(len(row.tokens) for row in rows)
        # Padding on the right needs no mask, since no token attends to a later one.
        padded = np.zeros((len(rows), length), dtype=np.int64)
        for number, row in enumerate(rows):
            padded[number, : len(row.tokens)] = row.tokens
        tokens = torch.as_tensor(padded, device=device)
        places = tokens.new_tensor([n * length + position for n, row in enumerate(rows) for position in row.positions])
        logits, hidden = self._policy.logits_at(places - 1, {"input_ids": tokens, "use_cache": False}, weights)
        temperatures = logits.new_tensor([[row.temperature] for row in rows for _ in row.positions])
        distribution = log_distribution(logits, [mask for row in rows for mask in row.masks], temperatures)
        return distribution, distribution.gather(-1, tokens.flatten()[places, None])[:, 0], hidden

    def save_state(self, folder: Path) -> None:
        self.save_checkpoint(folder / "learner.pt", {})

    def load_state(self, folder: Path) -> None:
        self.load_checkpoint(folder / "learner.pt")

    def save_checkpoint(self, path: Path, progress: dict[str, Any]) -> None:
        state = {"weights": self._weights, "optimiser": self._optimiser.state_dict(), "progress": progress}
        if self._reference_has_moved:
            state["reference"] = self._reference
        with replacing_file(path) as unfinished:
            torch.save({"version": CHECKPOINT_VERSION, **state}, unfinished)

    @torch.no_grad()
    def load_checkpoint(self, path: Path) -> dict[str, Any]:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            raise RatchetError(f"The checkpoint {path} is damaged. Delete it to start that stage again.") from error
        check_version(state, CHECKPOINT_VERSION, path)
        for name, weight in self._weights.items():
            weight.copy_(state["weights"][name])
        for name, weight in state.get("reference", {}).items():
            self._reference[name].copy_(weight)
        self._reference_has_moved = "reference" in state
        self._optimiser.load_state_dict(state["optimiser"])
        return dict(state["progress"])


def _by_term(samples: Sequence[Sample]) -> dict[tuple[str, float, Loss], _Targets]:
    """Joins like terms, so that each costs a few tensor operations for the micro-batch and not for each row."""
    joined: dict[tuple[str, float, Loss], _Targets] = defaultdict(_Targets)
    first = 0
    for sample in samples:
        places = range(first, first := first + len(sample.row.positions))
        for term in sample.terms:
            targets = joined[term.name, term.coefficient, term.loss]
            targets.places += places
            targets.weights += [weight / term.normaliser for weight in term.weights]
            targets.advantages += term.advantages
    return joined
