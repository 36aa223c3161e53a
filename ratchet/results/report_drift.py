"""The report's section on drift: for each stage, how far it moved the policy on each earlier environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_DRIFT, _ENERGY = "drift/", "energy/"


@dataclass(frozen=True)
class DriftChart:
    stage: str
    env: str
    drift: list[float]
    energy: list[float]

    @property
    def top(self) -> float:
        return max(*self.drift, *self.energy, 1e-9)


def drift_charts(histories: Mapping[str, Sequence[Mapping[str, float]]]) -> list[DriftChart]:
    charts = []
    for stage, history in histories.items():
        envs = [name.removeprefix(_DRIFT) for name in history[0] if name.startswith(_DRIFT)]
        # A mixed stage also logs each drift as drift/ENV/TRAINED_ENV. Those copies are skipped.
        for env in (env for env in envs if not any(env.startswith(f"{other}/") for other in envs)):
            curves = ([step[f"{prefix}{env}"] for step in history] for prefix in (_DRIFT, _ENERGY))
            charts.append(DriftChart(stage, env, *curves))
    return charts
