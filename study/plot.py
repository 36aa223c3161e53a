"""New-task success against forgetting."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ratchet.results.summary import Summary
from ratchet.storage.files import replacing_file
from study.evidence import Experiment
from study.plan import METHODS


def _new_task_success(summary: Summary) -> float:
    return fmean(summary.success[summary.own_rows(column)[-1]][column] for column in range(len(summary.envs)))


def _draw(axes: Axes, experiment: Experiment, colours: dict[str, str]) -> None:
    for arm, records in experiment.records.items():
        colour, title = colours[arm], METHODS[arm].title
        learned = [100 * _new_task_success(one.summary) for one in records]
        forgotten = [100 * (one.summary.forgetting or 0) for one in records]
        for x, y in zip(forgotten, learned, strict=True):
            axes.plot([x, fmean(forgotten)], [y, fmean(learned)], color=colour, alpha=0.35, marker=".", linewidth=0.8)
        axes.scatter(fmean(forgotten), fmean(learned), s=90, color=colour, edgecolor="white", label=title, zorder=3)
    axes.set(title=experiment.first_summary.model)
    axes.set(xlabel="forgetting, points", ylabel="new-task success, %")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False, fontsize="small")
    axes.spines[["top", "right"]].set_visible(False)


def draw(path: Path, experiments: Sequence[Experiment]) -> None:
    arms = dict.fromkeys(arm for experiment in experiments for arm in experiment.records)
    colours = {arm: f"C{number}" for number, arm in enumerate(arms)}
    picture = Figure((5.6 * len(experiments), 5), layout="constrained")
    [panels] = picture.subplots(1, len(experiments), sharey=True, squeeze=False)
    for axes, experiment in zip(panels, experiments, strict=True):
        _draw(axes, experiment, colours)
    with replacing_file(path) as unfinished:
        picture.savefig(unfinished, format="png", dpi=110)
