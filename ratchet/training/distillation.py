"""Makes the samples that pull the policy towards what a teacher predicted on remembered rows."""

from collections.abc import Sequence

from ratchet.training.imitation import target_count
from ratchet.training.samples import Distillation, Sample, TaughtRow, Term


def distillation_samples(name: str, rows: Sequence[TaughtRow], weight: float) -> list[Sample]:
    """Build samples whose loss is `weight` times the mean of KL(teacher ‖ policy) over the rows' targets."""
    targets = target_count(rows)
    return [Sample(row, (Term(name, Distillation(), [1.0] * len(row.positions), targets, weight),)) for row in rows]
