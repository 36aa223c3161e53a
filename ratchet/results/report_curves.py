"""The report's curves: learning in each stage and across all of them, and drift on earlier environments."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from ratchet.results.summary import Summary

WIDTH, HEIGHT = 300, 140
History = Sequence[Mapping[str, float]]
_STAGE_METRICS = {
    "success": "training success",
    "validation/success": "validation success",
    "trigger_rate": "trigger rate",
    "lambda": "λ",
}
_NOISY = ("success", "trigger_rate")
_DRIFT, _ENERGY = "drift/", "energy/"


@dataclass(frozen=True)
class Curve:
    title: str
    style: int
    points: str


@dataclass(frozen=True)
class RunCurves:
    """The success curves of a whole run, with all its stages on one axis of steps."""

    steps: int
    ends: list[float]
    """The x coordinates of the start of training and of the end of each stage."""
    training: list[Curve]
    evaluated: list[Curve]
    validated: list[Curve]
    """Each environment's validation success in its own stage and in later ones, if any later one measured it."""


@dataclass(frozen=True)
class DriftChart:
    stage: str
    env: str
    drift: list[float]
    energy: list[float]

    @property
    def top(self) -> float:
        return max(*self.drift, *self.energy, 1e-9)


def curves(history: History) -> list[Curve]:
    last, drawn = max(len(history) - 1, 1), []
    for style, (metric, title) in enumerate(_STAGE_METRICS.items()):
        if series := _series(history, metric):
            top = max(1, *(value for _, value in series))
            points = _points((step / last, value / top) for step, value in series)
            drawn.append(Curve(f"{title} / {top:g}" if top > 1 else title, style, points))
    return drawn


def journey(summary: Summary, histories: Mapping[str, History]) -> RunCurves:
    starts = [0, *accumulate(map(len, histories.values()))]
    total, training = starts[-1], []
    for start, columns, history in zip(starts, summary.trained, histories.values(), strict=False):
        for column in columns:
            env = summary.envs[column]
            if series := _series(history, f"success/{env}" if columns[1:] else "success"):
                training.append(Curve(env, column, _points(((start + step + 1) / total, y) for step, y in series)))
    evaluated = [
        Curve(
            env, column, _points((end / total, row[column]) for end, row in zip(starts, summary.success, strict=True))
        )
        for column, env in enumerate(summary.envs)
    ]
    return RunCurves(
        total, [WIDTH * end / total for end in starts], training, evaluated, _validated(summary, histories)
    )


def _validated(summary: Summary, histories: Mapping[str, History]) -> list[Curve]:
    places: dict[int, list[tuple[int, float]]] = defaultdict(list)
    start, is_watched = 0, False
    for columns, history in zip(summary.trained, histories.values(), strict=False):
        for column, env in enumerate(summary.envs):
            own = f"validation/success/{env}" if columns[1:] else "validation/success"
            series = _series(history, own if column in columns else f"earlier/success/{env}")
            places[column] += [(start + step + 1, value) for step, value in series]
            is_watched |= bool(series) and column not in columns
            # A repair has no steps on this axis, so it shows as a vertical step at the end of its stage.
            places[column] += [(start + len(history), y) for _, y in _series(history, f"repaired/success/{env}")]
        start += len(history)
    return [
        Curve(summary.envs[column], column, _points((step / start, value) for step, value in some))
        for column, some in places.items()
        if some and is_watched
    ]


def drift_charts(histories: Mapping[str, History]) -> list[DriftChart]:
    """Chart how far each stage moved the policy on each earlier environment."""
    charts = []
    for stage, history in histories.items():
        for env in logged_names(history[:1], _DRIFT):
            curves = ([step[f"{prefix}{env}"] for step in history] for prefix in (_DRIFT, _ENERGY))
            charts.append(DriftChart(stage, env, *curves))
    return charts


def logged_names(history: History, prefix: str) -> list[str]:
    """List the names that follow `prefix` in the history's metrics, in the order in which they first appear."""
    names = dict.fromkeys(key.removeprefix(prefix) for entry in history for key in entry if key.startswith(prefix))
    # A mixed stage also logs each metric as NAME/TRAINED_ENV. Those copies are skipped.
    return [name for name in names if not any(name.startswith(f"{other}/") for other in names)]


def _series(history: History, metric: str) -> list[tuple[int, float]]:
    steps = [step for step, metrics in enumerate(history) if metric in metrics]
    values = [history[step][metric] for step in steps]
    if metric.partition("/")[0] in _NOISY:
        values = [fmean(values[max(place - 2, 0) : place + 3]) for place in range(len(values))]
    return list(zip(steps, values, strict=True))


def _points(places: Iterable[tuple[float, float]]) -> str:
    """Format SVG points from coordinates between 0 and 1. The first is doubled, so that a lone point shows."""
    points = [f"{WIDTH * x:.1f},{HEIGHT * (1 - y):.1f}" for x, y in places]
    return " ".join([points[0], *points])
