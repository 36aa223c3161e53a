"""The continual-learning metrics of a retention matrix."""

from collections.abc import Sequence
from statistics import fmean


def retention_metrics(success: Sequence[Sequence[float]], trained: Sequence[Sequence[int]]) -> dict[str, float | None]:
    """Compute ACC, BWT, FWT and forgetting from a retention matrix.

    `success[i][j]` is the success on environment j after stage i, with the base model in row 0. Stage i trained the
    columns `trained[i-1]`. Other columns count only if there is no stage. A metric that needs a second environment is
    None without one.
    """
    final, end = success[-1], len(trained)
    rows = [(column, row) for row, columns in enumerate(trained, start=1) for column in columns]
    last_row, first_row = dict(rows), dict(reversed(rows))
    earlier = _earlier_columns(trained)
    later = [column for column, row in first_row.items() if row > 1]
    return {
        "acc": _mean([final[j] for j in last_row or range(len(final))]),
        "bwt": _mean([final[j] - success[last_row[j]][j] for j in earlier]),
        "fwt": _mean([success[first_row[j] - 1][j] - success[0][j] for j in later]),
        "forgetting": _mean([max(row[j] for row in success[first_row[j] : end]) - final[j] for j in earlier]),
    }


def retained_success(success: Sequence[Sequence[float]], trained: Sequence[Sequence[int]]) -> float | None:
    """Return the mean final success on earlier environments, which is their mean peak success minus forgetting."""
    return _mean([success[-1][j] for j in _earlier_columns(trained)])


def _earlier_columns(trained: Sequence[Sequence[int]]) -> list[int]:
    """Return the columns that some stage trained on and the last stage did not."""
    return [j for j in dict.fromkeys(j for columns in trained for j in columns) if j not in trained[-1]]


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
