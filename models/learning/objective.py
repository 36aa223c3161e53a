"""Adds up the loss terms that samples carry into the one number that is minimised."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from torch import Tensor

from ratchet.models.devices import uploaded
from ratchet.models.learning.losses import Predictions
from ratchet.training.samples import Loss, ReplyRatio, Sample, Term, row_with_targets


def carries(sample: Sample, kind: type) -> bool:
    return any(isinstance(term.loss, kind) for term in sample.terms)


def with_gradients_only(samples: Sequence[Sample]) -> list[Sample]:
    """Drop the targets at which every term is zero whatever the weights, and the rows that have no others."""
    kept = []
    for sample in samples:
        live = [any(places) for places in zip(*map(_live_places, sample.terms), strict=True)]
        if any(live):
            kept.append(sample if all(live) else with_targets(sample, live))
    return kept


def _live_places(term: Term) -> list[bool]:
    advantages = term.advantages or [1.0] * len(term.weights)
    return [bool(weight and advantage) for weight, advantage in zip(term.weights, advantages, strict=True)]


def with_targets(sample: Sample, live: Sequence[bool]) -> Sample:
    return Sample(
        row_with_targets(sample.row, live),
        tuple(
            replace(term, weights=list(compress(term.weights, live)), advantages=list(compress(term.advantages, live)))
            for term in sample.terms
        ),
    )


@dataclass
class _Targets:
    """The targets of one term, across the rows of a micro-batch."""

    places: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)
    """For each target, the place of the first target of its turn. Only a loss on whole replies has them."""


def objective_of(samples: Sequence[Sample], predictions: Predictions) -> dict[str, Tensor]:
    """Return each term's value without its coefficient, and their weighted sum as `loss/total`."""
    zero = predictions.log_probs.new_zeros(())
    values: dict[str, Tensor] = defaultdict(lambda: zero)
    for (name, coefficient, loss), targets in _by_term(samples).items():
        losses = predictions.losses(loss, uploaded(targets.places, zero.device), targets.advantages, targets.replies)
        value = losses @ uploaded(targets.weights, zero.device, losses.dtype)
        values[f"loss/{name}"] = values[f"loss/{name}"] + value
        values["loss/total"] = values["loss/total"] + coefficient * value
    return values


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
            if isinstance(term.loss, ReplyRatio):
                firsts = dict(zip(reversed(sample.row.turns), reversed(places), strict=True))
                targets.replies += [firsts[turn] for turn in sample.row.turns]
    return joined
