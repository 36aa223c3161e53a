"""What a learner trains on: token ids, and loss terms over some of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ratchet.episodes import Turn
from ratchet.prompts.codec import Tokens


@dataclass(frozen=True, slots=True)
class Row:
    """One token sequence and its targets, which can carry a loss. The last four fields have an entry per target."""

    tokens: Tokens
    temperature: float
    positions: tuple[int, ...]
    masks: tuple[Tokens | None, ...]
    sampled_log_probs: tuple[float, ...]
    turns: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class TopTokens:
    """The tokens that a model finds likeliest at some targets. Both arrays have a line for each target."""

    tokens: NDArray[np.int32]
    log_probs: NDArray[np.float32]

    def at(self, targets: slice | NDArray[np.bool_]) -> "TopTokens":
        return TopTokens(self.tokens[targets], self.log_probs[targets])


@dataclass(frozen=True, slots=True)
class TaughtRow(Row):
    """A row that carries what a teacher predicted at its targets, so that the teacher need not be in memory."""

    teacher: TopTokens = field(compare=False)

    @staticmethod
    def of(row: Row, teacher: TopTokens) -> "TaughtRow":
        return TaughtRow(
            row.tokens, row.temperature, row.positions, row.masks, row.sampled_log_probs, row.turns, teacher
        )


@dataclass(frozen=True, slots=True)
class RatioLoss:
    """A loss on the policy's own tokens, which needs their probabilities from before the update."""


@dataclass(frozen=True, slots=True)
class ClippedRatio(RatioLoss):
    low: float
    high: float
    cap: float
    """The dual-clip bound: for a token with a negative advantage, the probability ratio is capped at this."""


@dataclass(frozen=True, slots=True)
class ReplyRatio(RatioLoss):
    """GSPO's loss: each token is clipped on the geometric mean of the ratios of its turn's tokens."""

    low: float
    high: float


@dataclass(frozen=True, slots=True)
class ClippedWeight(RatioLoss):
    """CISPO's loss: the gradient of log-probability, weighted by the advantage and by the ratio up to `high`."""

    high: float


@dataclass(frozen=True, slots=True)
class CrossEntropy:
    pass


@dataclass(frozen=True, slots=True)
class ShapedProbability:
    """The loss −A·p / (p + γ), for off-policy tokens with advantage A and probability p."""

    gamma: float


@dataclass(frozen=True, slots=True)
class ReferenceKL:
    """The KL divergence from the reference policy, which has the weights of the start of the stage."""


@dataclass(frozen=True, slots=True)
class Entropy:
    pass


@dataclass(frozen=True, slots=True)
class Distillation:
    """KL(teacher ‖ policy) for a `TaughtRow`. The tokens outside the teacher's likeliest count as one outcome."""


PolicyLoss = ClippedRatio | ReplyRatio | ClippedWeight
Loss = PolicyLoss | CrossEntropy | ShapedProbability | ReferenceKL | Entropy | Distillation


@dataclass(frozen=True, slots=True)
class Term:
    """Adds coefficient · Σ weight · loss / normaliser to the objective. It is logged without the coefficient."""

    name: str
    loss: Loss
    weights: Sequence[float]
    normaliser: float
    """The divisor of the loss. It is counted over the whole update, so that batching does not change the result."""
    coefficient: float = 1.0
    advantages: Sequence[float] = ()


@dataclass(frozen=True, slots=True)
class Sample:
    row: Row
    terms: tuple[Term, ...]

    def divided_by(self, divisor: float) -> "Sample":
        return Sample(self.row, tuple(replace(term, normaliser=term.normaliser * divisor) for term in self.terms))


def text_row(context: Tokens, text: Tokens) -> Row:
    """A row whose targets are all the tokens of `text`, with the whole vocabulary open to each."""
    count = len(text)
    positions = tuple(range(len(context), len(context) + count))
    return Row(context + text, 1.0, positions, (None,) * count, (0.0,) * count, (0,) * count)


def rows_of(turns: Sequence[Turn], temperature: float) -> list[Row]:
    """Build training rows. Turns whose prompts continue one another share a row, and so train in a single pass."""
    rows = (_row(turns, run, temperature) for run in continuous_runs(turns))
    return [row for row in rows if row.positions]


def continuous_runs(turns: Sequence[Turn]) -> Iterator[range]:
    first = 0
    for number, turn in enumerate(turns, start=1):
        so_far = turn.prompt + turn.reply.tokens
        if number == len(turns) or turns[number].prompt[: len(so_far)] != so_far:
            yield range(first, number)
            first = number


def _row(turns: Sequence[Turn], run: range, temperature: float) -> Row:
    targets = [(number, turns[number], place) for number in run for place in turns[number].reply.decided()]
    return Row(
        tokens=turns[run[-1]].prompt + turns[run[-1]].reply.tokens,
        temperature=temperature,
        positions=tuple(len(turn.prompt) + place for _, turn, place in targets),
        masks=tuple(turn.reply.masks[place] if turn.reply.masks else None for _, turn, place in targets),
        sampled_log_probs=tuple(turn.reply.log_probs[place] for _, turn, place in targets),
        turns=tuple(number for number, _, _ in targets),
    )


def row_with_targets(row: Row, live: Sequence[bool]) -> Row:
    if isinstance(row, TaughtRow):
        row = replace(row, teacher=row.teacher.at(np.array(live)))
    return replace(
        row,
        positions=tuple(compress(row.positions, live)),
        masks=tuple(compress(row.masks, live)),
        sampled_log_probs=tuple(compress(row.sampled_log_probs, live)),
        turns=tuple(compress(row.turns, live)),
    )
