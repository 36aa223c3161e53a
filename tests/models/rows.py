import numpy as np
import torch

from ratchet.models.learning.objective import with_gradients_only
from ratchet.training.samples import (
    ClippedRatio,
    CrossEntropy,
    Entropy,
    ReferenceKL,
    Row,
    Sample,
    TaughtRow,
    Term,
    TopTokens,
    text_row,
)


def row_of(length, prefix=()):
    tokens = (*prefix, *((7 * place + length) % 250 + 2 for place in range(length)))
    return Row(tokens, 0.7, (2, len(tokens) - 1), (None, (tokens[-1], 0, 1)), (-5.5, -1.0), (0, 1))


def taught_row(targets):
    """Its teacher always gives the tokens 3 and 4 a half and a quarter."""
    row = text_row((9,), tuple(range(20, 20 + targets)))
    teacher = TopTokens(np.int32([[3, 4]] * targets), np.log(np.float32([[0.5, 0.25]] * targets)))
    return TaughtRow(row.tokens, 1.0, row.positions, row.masks, row.sampled_log_probs, row.turns, teacher)


def sample_of(row):
    terms = (
        Term("policy", ClippedRatio(0.8, 1.2, 3), [1, 1], 8, advantages=[0.5, -1]),
        Term("imitation", CrossEntropy(), [0.25, 0.75], 4, 0.5),
        Term("kl", ReferenceKL(), [1, 1], 8, 0.01),
        Term("entropy", Entropy(), [1, 1], 8, -0.001),
    )
    return Sample(row, terms)


RULES, GOAL = tuple(range(10, 30)), tuple(range(40, 52))
# Nested prefixes with targets inside them, a row that repeats another, one that begins another, and a stranger.
BRANCHING = [
    sample_of(row)
    for row in (
        row_of(9, RULES + GOAL),
        row_of(33),
        row_of(5, RULES),
        row_of(14, RULES + GOAL),
        row_of(9, RULES + GOAL),
        row_of(0, RULES + GOAL[:5]),
    )
]


def gradients(policy):
    return torch.cat([weight.grad.flatten() for weight in policy.trainable().values()])


def accumulate_gradients(learner, samples):
    """An update up to the optimiser's step, which would clear them."""
    return learner._accumulate(learner._scored([with_gradients_only(samples)])[0], scale=1)
