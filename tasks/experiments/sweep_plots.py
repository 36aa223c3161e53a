"""Draws a sweep's plots from its finished trials."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter
from optuna.trial import FrozenTrial, TrialState

from ratchet.config.operations import Range
from ratchet.config.space import Space, short_names
from ratchet.tasks.experiments.search import lost_abilities_of

_OBJECTIVE = "objective on validation, points"
_RETAINED = "final success on earlier environments, %"


def draw_plots(folder: Path, space: Space, trials: Sequence[FrozenTrial], best: Sequence[FrozenTrial]) -> list[Path]:
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    colours = [
        "tab:orange" if trial in best else "tab:red" if lost_abilities_of(trial) else "tab:blue" for trial in complete
    ]

    def points(name: str) -> list[float]:
        return [100 * trial.user_attrs["scores"][name] for trial in complete]

    history, trade_off = Figure(layout="constrained"), Figure(layout="constrained")
    by_setting = Figure((4.5 * len(space.dimensions), 4.5), layout="constrained")
    # A setting's value is text, never a formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        axes = history.add_subplot(xlabel="trial (grey lines: pruned or failed)", ylabel=_OBJECTIVE)
        axes.scatter([trial.number for trial in complete], points("objective"), c=colours)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for trial in trials:
            if trial.state != TrialState.COMPLETE:
                axes.axvline(trial.number, color="lightgrey", zorder=0)

        axes = trade_off.add_subplot(xlabel=_RETAINED, ylabel="ACC, %", title="Orange: the best. Red: lost abilities")
        axes.scatter(points("retained"), points("acc"), c=colours)
        for trial, x, y in zip(complete, points("retained"), points("acc"), strict=True):
            axes.annotate(str(trial.number), (x, y), (4, 4), textcoords="offset points")

        names = short_names([*space.dimensions])
        for place, (key, dimension) in enumerate(space.dimensions.items(), start=1):
            axes = by_setting.add_subplot(1, len(names), place, xlabel=names[key], ylabel=_OBJECTIVE)
            values = [trial.params[key] for trial in complete]
            if not isinstance(dimension, Range):
                values = [dimension.index(value) for value in values]
                axes.set_xticks(range(len(dimension)), list(map(str, dimension)))
            elif dimension.log:
                axes.set_xscale("log")
                axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
                axes.set_xticks([dimension.low, dimension.high], [f"{dimension.low:g}", f"{dimension.high:g}"])
            axes.scatter(values, points("objective"), c=colours)

        figures = {"history.png": history, "settings.png": by_setting, "trade-off.png": trade_off}
        for name, figure in figures.items():
            figure.savefig(folder / name)
    return [folder / name for name in figures]
