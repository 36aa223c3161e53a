"""Minimises whatever terms the samples carry. It knows no algorithm, and works alone or as one rank of several."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from ratchet.common.errors import OutOfMemoryError, RatchetError
from ratchet.models.devices import uploaded
from ratchet.models.layouts import cut_for_ranks
from ratchet.models.learning.consolidation import PENALTY_DOES_NOT_FIT
from ratchet.models.learning.losses import Predictions, importance_weights
from ratchet.models.learning.objective import carries, objective_of, with_gradients_only, with_targets
from ratchet.models.learning.optimiser import LocalOptimiser, Optimiser
from ratchet.models.learning.predictor import Prediction
from ratchet.models.memory_errors import DOES_NOT_FIT, is_out_of_memory, out_of_memory_as
from ratchet.models.policy import Policy
from ratchet.models.rope import joined
from ratchet.training.samples import Entropy, RatioLoss, ReferenceKL, Row, Sample, TopTokens

MOST_SKIPPED_IN_A_ROW = 3
Result = TypeVar("Result")
# A rank computes this row in a round that has nothing for it, since each pass of ZeRO needs every rank.
_IDLE_ROW = Row((0, 0), 1.0, (1,), (None,), (0.0,), (0,))


@dataclass(frozen=True)
class _Scored:
    """A sample, with what earlier passes said of its targets."""

    sample: Sample
    old: Sequence[float] | None
    """The old log-probabilities, or None if the weights have yet to change, so that the training pass gives them."""
    reference: Sequence[float]


class TorchLearner:
    def __init__(
        self,
        policy: Policy,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
        importance_cap: float = 2.0,
        shares_weights_with_sampler: bool = True,
        optimiser: Callable[[Policy, float, float], Optimiser] = LocalOptimiser,
    ) -> None:
        with out_of_memory_as(DOES_NOT_FIT):
            self._optimiser, self._model = optimiser(policy, weight_decay, max_grad_norm), policy.model
        self._saved_weights = policy.saved_weights
        self._predictor, self._importance_cap = self._optimiser.predictor, importance_cap
        # In bfloat16 even the same weights give probabilities that are several percent apart.
        self._sampler_is_exact = shares_weights_with_sampler and not policy.bfloat16
        self._microbatch_tokens, self._bands = policy.settings.microbatch_tokens, policy.bands
        self._rows_in_pass = self._skipped_in_a_row = self.weights_version = 0

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        totals = {f"loss/{term.name}": 0.0 for sample in chain(*minibatches) for term in sample.terms}
        totals = defaultdict(float, totals | ({"loss/total": 0.0, "gradient_norm": 0.0} if totals else {}))
        self.weights_version += 1
        stepped = [live for samples in minibatches if (live := with_gradients_only(samples))]
        for scored in self._scored(stepped):
            # A mini-batch is a K-th of the update, and stands for all of it.
            values = self._within_memory(partial(self._accumulate, scored, scale=len(minibatches)))
            values = self._with_penalty(values, len(stepped))
            norm = self._step(learning_rate)
            step = {**values, "gradient_norm": norm / len(minibatches)} if math.isfinite(norm) else {"skipped_steps": 1}
            for name, value in step.items():
                totals[name] += value
        if targets := totals.pop("sampled_targets", 0):
            totals["sampler_gap"] /= targets
        return dict(totals)

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        return self._within_memory(partial(self._per_row, rows, "log_probs"))

    def features(self, rows: Sequence[Row]) -> list[list[list[float]]]:
        return self._within_memory(partial(self._per_row, rows, "hidden"))

    def top_tokens(self, rows: Sequence[Row], count: int) -> list[TopTokens]:
        by_row = self._within_memory(partial(self._per_row, rows, "likeliest", count))
        tables = (np.array(targets, np.float32).reshape(-1, 2, count) for targets in by_row)
        return [TopTokens(table[:, 0].astype(np.int32), table[:, 1]) for table in tables]

    def steer_around(self, rows: Sequence[Row]) -> None:
        assert isinstance(self._optimiser, LocalOptimiser)
        with out_of_memory_as("Steering does not fit in memory. Set the anchor's steering_rows to 0."):
            self._optimiser.steer(partial(self._add_gradient_of_log_probs, rows))

    def consolidate(self, groups: Sequence[Sequence[Row]], coefficient: float) -> None:
        def row_factors() -> Iterator[float]:
            for rows in groups:
                targets = sum(len(row.positions) for row in rows)
                for row in (one for one in rows if one.positions):
                    self._add_gradient_of_log_probs([row])
                    # The gradients of a policy's own tokens are uncorrelated, so a row's square is the sum of theirs
                    # on average. Dividing by the targets puts the penalty in nats for each token.
                    yield 1 / targets

        assert isinstance(self._optimiser, LocalOptimiser)
        self._model.zero_grad()
        with out_of_memory_as(PENALTY_DOES_NOT_FIT):
            self._optimiser.consolidate(coefficient, row_factors())

    def mark_weights(self) -> None:
        self._optimiser.mark_weights()

    def blend_with_marked(self, share: float) -> None:
        self.weights_version += 1
        self._optimiser.blend_with_marked(share)

    def start_afresh(self) -> None:
        self._optimiser.start_afresh()

    def save_model(self, folder: Path) -> None:
        self._optimiser.save_model(folder)

    def save_state(self, folder: Path) -> None:
        self._optimiser.save_state(folder)

    def wait_until_saved(self) -> None:
        self._optimiser.wait_until_saved()

    def send_weights(self, send: Callable[[Mapping[str, torch.Size], Iterator[torch.Tensor]], None]) -> None:
        """Have the first rank call `send` with the shape of each saved weight, by name, and with those weights in turn.

        A weight is valid only until the next is taken, since ZeRO-3 gathers one at a time.
        """
        shapes = {name: getattr(one, "ds_shape", one.shape) for name, one in self._saved_weights().items()}
        weights = self._optimiser.whole(self._saved_weights().values())
        if self._optimiser.rank == 0:
            send(shapes, weights)
        # Every rank must take part in gathering every weight.
        deque(weights, maxlen=0)

    def load_state(self, folder: Path) -> None:
        self.weights_version += 1
        self._optimiser.load_state(folder)

    def _add_gradient_of_log_probs(self, rows: Sequence[Row]) -> None:
        with self._predictor.running():
            for _, prediction in self._passes(self._bands.pieces(rows)[1]):
                self._optimiser.backward(prediction.log_probs.sum())

    def _with_penalty(self, values: Mapping[str, float], steps: int) -> Mapping[str, float]:
        """Add the gradient of the penalty, if there is one. It is logged as its mean over the update's `steps`."""
        if not (isinstance(self._optimiser, LocalOptimiser) and (penalty := self._optimiser.consolidation)):
            return values
        with out_of_memory_as(PENALTY_DOES_NOT_FIT):
            value = penalty.add_gradient() / steps
        return {**values, "loss/consolidation": value, "loss/total": values["loss/total"] + penalty.coefficient * value}

    def _scored(self, minibatches: Sequence[Sequence[Sample]]) -> list[list[_Scored]]:
        if self._bands.are_several:
            minibatches = [
                [with_targets(one, chosen) for one in samples for chosen in self._bands.selections(one.row)]
                for samples in minibatches
            ]
        stale = [] if self._sampler_is_exact else minibatches[1:]
        old = self._scores_by_id([sample for sample in chain(*stale) if carries(sample, RatioLoss)])
        reference: Mapping[int, Sequence[float]] = {}
        if held := [sample for sample in chain(*minibatches) if carries(sample, ReferenceKL)]:
            with self._optimiser.as_reference():
                reference = self._scores_by_id(held)

        def scored(sample: Sample, number: int) -> _Scored:
            sampled = sample.row.sampled_log_probs
            known = number > 0 or self._sampler_is_exact
            return _Scored(sample, old.get(id(sample), sampled) if known else None, reference.get(id(sample), sampled))

        return [[scored(sample, number) for sample in samples] for number, samples in enumerate(minibatches)]

    def _scores_by_id(self, samples: Sequence[Sample]) -> dict[int, list[float]]:
        return dict(zip(map(id, samples), self.score([sample.row for sample in samples]), strict=True))

    def _accumulate(self, scored: Sequence[_Scored], scale: float) -> Mapping[str, float]:
        parts: list[tuple[str, torch.Tensor]] = []
        with_entropy = any(carries(one.sample, Entropy) for one in scored)
        self._model.zero_grad()
        with self._predictor.running():
            for members, prediction in self._passes([one.sample.row for one in scored], with_entropy):
                values = self._values([scored[number] for number in members], prediction) if members else {}
                # ZeRO-3 needs every rank to go back through the same outputs, whichever terms its own rows have.
                nothing = 0 * (prediction.log_probs + prediction.entropy + prediction.divergence).sum()
                self._optimiser.backward(nothing + scale * values.get("loss/total", 0))
                parts += [(name, value.detach()) for name, value in values.items()]
        totals: dict[str, float] = defaultdict(float)
        # The values are read together, since each reading waits for the device to finish all that it has been given.
        numbers = torch.stack([value for _, value in parts]).tolist() if parts else []
        for (name, _), number in zip(parts, numbers, strict=True):
            totals[name] += number
        shares = self._optimiser.from_all_ranks(dict(totals))
        return {name: sum(share.get(name, 0.0) for share in shares) for name in dict.fromkeys(chain(*shares))}

    def _values(self, batch: Sequence[_Scored], prediction: Prediction) -> dict[str, torch.Tensor]:
        samples, now = [one.sample for one in batch], prediction.log_probs
        columns: list[Sequence[float]] = [
            [value for sample in samples for value in sample.row.sampled_log_probs],
            [value for one in batch for value in one.old or one.sample.row.sampled_log_probs],
            [value for one in batch for value in one.reference],
            [carries(sample, RatioLoss) for sample in samples for _ in sample.row.positions],
        ]
        sampled, known, reference, own = uploaded(columns, now.device, now.dtype)
        old = now.detach() if batch[0].old is None else known
        importance = importance_weights(old, sampled, self._importance_cap)
        predictions = Predictions(now, prediction.entropy, prediction.divergence, old, importance, reference)
        values = objective_of(samples, predictions)
        if not self._sampler_is_exact and any(columns[-1]):
            values |= {"sampler_gap": (old - sampled).abs() @ own, "sampled_targets": own.sum()}
        return values

    def _step(self, learning_rate: float) -> float:
        with out_of_memory_as("The optimiser's state does not fit in memory. Use LoRA, or more ranks."):
            norm = self._optimiser.step(learning_rate)
        self._skipped_in_a_row = 0 if math.isfinite(norm) else self._skipped_in_a_row + 1
        if self._skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise RatchetError(
                f"The gradient was not finite {MOST_SKIPPED_IN_A_ROW} times in a row, and none of them reached the "
                "weights. The same command tries again from the last checkpoint. If this recurs, check the rewards, "
                "or lower this stage's learning_rate under a new --name, which trains the stage from its start."
            )
        return norm

    @torch.no_grad()
    def _per_row(self, rows: Sequence[Row], part: str, likeliest: int = 0) -> list[list[Any]]:
        owners, pieces = self._bands.pieces(rows)
        numbers = [number for number, piece in enumerate(pieces) if piece.positions]
        with self._predictor.running():
            passes = self._passes([pieces[number] for number in numbers], likeliest=likeliest)
            # Nothing is read until every pass has been launched, so that the device is never left without work.
            outputs = [(members, getattr(prediction, part)) for members, prediction in passes]
        own: dict[int, list[Any]] = {}
        for members, output in outputs:
            values = iter(output.tolist())
            own |= {numbers[n]: list(islice(values, len(pieces[numbers[n]].positions))) for n in members}
        results = dict(chain.from_iterable(share.items() for share in self._optimiser.from_all_ranks(own)))
        return joined(len(rows), owners, results)

    def _passes(
        self, rows: Sequence[Row], with_entropy: bool = False, likeliest: int = 0
    ) -> Iterator[tuple[list[int], Prediction]]:
        """Yield the forward pass of each of this rank's micro-batches. All ranks make the same number of passes."""
        rank, ranks = self._optimiser.rank, self._optimiser.ranks
        batches = cut_for_ranks(self._predictor.cutter, rows, self._microbatch_tokens, ranks)
        for first in range(0, len(batches), ranks):
            together = [[rows[number] for number in members] for members in batches[first : first + ranks]]
            members, own = (batches[first + rank], together[rank]) if rank < len(together) else ([], [_IDLE_ROW])
            self._rows_in_pass = max(map(len, together))
            yield members, self._optimiser.forward(own, with_entropy, likeliest)

    def _within_memory(self, compute: Callable[[], Result]) -> Result:
        """Halves the micro-batches until they fit, and keeps them so."""
        while True:
            self._rows_in_pass = 1
            try:
                return compute()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # The error is let go first: its traceback holds the failed pass's tensors.
            if self._rows_in_pass == 1:
                raise RatchetError(
                    "A single row does not fit in memory. Set model.gradient_checkpointing, use LoRA or more ranks, "
                    "or lower prompt.max_prompt_tokens."
                )
            # ZeRO keeps what a failed pass had added to its shards, even with one rank.
            if not isinstance(self._optimiser, LocalOptimiser):
                raise OutOfMemoryError(f"A rank ran out of memory at {self._microbatch_tokens} tokens in a pass.")
            self._microbatch_tokens //= 2
