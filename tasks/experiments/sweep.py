"""A sweep from start to end: what its trials share, each trial as a nested run, and the files that it leaves."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from optuna.trial import FrozenTrial, Trial, TrialState

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.layers import Layer, assign, write_yaml
from ratchet.config.loading import as_layer, load_layer
from ratchet.config.space import Space, point_title, short_names
from ratchet.results.branching import Plan
from ratchet.results.run_folder import default_name, open_run
from ratchet.results.summary import Summary
from ratchet.storage.files import write_json
from ratchet.storage.store import identity
from ratchet.storage.versions import VERSIONS
from ratchet.tasks.checks.data_checks import require_passed
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.experiments.search import Search, lost_abilities_of, scores
from ratchet.tasks.experiments.sweep_plots import draw_plots
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.run import Run
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.observers.tracking import Tracking
from ratchet.tasks.observers.usual import usual_observers
from ratchet.tasks.runtime.identities import run_identity
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.lineage import source_tags
from ratchet.tasks.tracking.tracker import TrackedRun, Tracker
from ratchet.tasks.tracking.views import save_sweep_view

RESULTS = "sweep.json"


@dataclass(frozen=True)
class Sweep:
    """All that a worker process needs to take part."""

    root: Path
    layer: Layer
    folder: Path
    tracked_id: str

    def space(self) -> Space:
        return Space(self.root, self.layer)

    def extended(self) -> "Sweep":
        """Return the same sweep with `sweep.trials` more trials to run than have finished."""
        space = self.space()
        total = len(Search(self.folder, space).finished()) + space.base.sweep.trials
        return replace(self, layer=assign(self.layer, f"sweep.trials={total}"))


@contextmanager
def started_sweep(
    runner: Runner, profile: str, name: str | None, settings: Sequence[str]
) -> Iterator[tuple[Sweep, TrackedRun]]:
    workspace = runner.workspace
    layer = load_layer(workspace.root, profile, settings)
    space = Space(workspace.root, layer)
    with Runtime(workspace, space.base, runner.progress) as runtime:
        preflight(runtime)
        whole = run_identity(runtime) | {"sweep": identity(space.base.sweep)}
        # Here, since bad data would otherwise fail each trial in turn.
        require_passed(Results(runtime, runner).folder(Graph(space.base).checks))
    name = default_name(workspace, f"sweep-{Path(profile).stem}", whole) if name is None else name
    recorded = as_layer(space.base, workspace.root)
    with open_run(workspace, name, whole, recorded) as folder:
        tracker = Tracker(workspace, runner.progress.say)
        tracked = tracker.run(folder.name, folder.id, "sweep")
        save_sweep_view(tracker, tracked, folder.name, [*short_names([*space.dimensions]).values()])
        with tracked.active({"sweep": identity(space.base.sweep) | {"space": identity(space.dimensions)}}):
            tracked.tag(source_tags(workspace, runner.progress))
            runner.progress.say(f"Sweep {folder.name}: {', '.join(space.dimensions)}")
            yield Sweep(workspace.root, layer, folder.path, tracked.id), tracked


@dataclass
class _Pruning(Observer):
    """Scores a trial after each stage, and stops one that has fallen behind the others."""

    space: Space
    search: Search
    trial: Trial
    tracking: Tracking
    final: tuple[dict[str, float], Sequence[str]] | None = None
    """The scores and the lost abilities of a trial that has reached its end."""

    def around_run(self, run: Run) -> AbstractContextManager[object]:
        point = self.trial.params
        _write_profile(run.folder.path / "profile.yaml", self.space, self.trial)
        self.tracking.tracked.log_params({short: point[key] for key, short in short_names([*point]).items()})
        return nullcontext()

    def should_stop(self, run: Run) -> bool:
        done, objective = len(run.matrix) - 1, _scores_so_far(run)["objective"]
        self.tracking.tracked.log_rows({done: {"objective_so_far": objective}})
        if is_behind := self.search.should_prune(self.trial, done, objective):
            self.tracking.tracked.tag({"outcome": "pruned"})
            self.search.abandon(self.trial, TrialState.PRUNED, f"below the median after {run.graph.rows[done]}")
        return is_behind

    def concluded(self, run: Run, summary: Summary) -> None:
        scored, lost = self.final = _scores_so_far(run, summary.lost_abilities), summary.lost_abilities
        # Only whole trials have this, so that sorting by it never sets a pruned one first.
        final = {"objective": scored["objective"], "validation/retained": scored["retained"]}
        self.tracking.tracked.log_rows({len(run.config.stages): final})
        self.tracking.tracked.tag({"outcome": "lost abilities" if lost else "complete"})


def _scores_so_far(run: Run, lost: Sequence[str] = ()) -> dict[str, float]:
    success = [[cell.success for cell in row.values()] for row in run.matrix]
    return scores(run.config.sweep, success, run.config.trained_columns[: len(success) - 1], lost)


def run_trial(sweep: Sweep, search: Search, trial: Trial, runner: Runner) -> None:
    """An outage or a crash leaves the trial to be resumed. A setting that cannot train fails it."""
    tracking = Tracking(sweep.tracked_id, trial_title(trial), "trial", {"sweep": sweep.folder.name})
    pruning = _Pruning(sweep.space(), search, trial, tracking)
    plan = Plan(pruning.space.config(trial.params), {}, name=str(trial.number), within=sweep.folder / "trials")
    try:
        execute(plan, runner, [*usual_observers(tracking), pruning])
        # Only now that MLflow has all its records, since a complete trial is never resumed.
        if pruning.final:
            search.complete(trial, *pruning.final)
    except OutageError:
        raise
    except RatchetError as error:
        search.abandon(trial, TrialState.FAIL, str(error))


def trial_title(trial: Trial | FrozenTrial) -> str:
    return f"{trial.number}: {point_title(trial.params)}"


def trial_outcome(trial: FrozenTrial) -> str:
    if trial.state != TrialState.COMPLETE:
        return f"{'pruned' if trial.state == TrialState.PRUNED else 'failed'}: {trial.user_attrs['reason']}"
    scored = {name: 100 * value for name, value in trial.user_attrs["scores"].items()}
    figures = "objective {objective:.1f}, ACC {acc:.1f}, forgetting {forgetting:.1f}".format(**scored)
    lost = lost_abilities_of(trial)
    return f"{figures}; it lost 100 points since {', and '.join(lost)}" if lost else figures


def conclude_sweep(sweep: Sweep, search: Search, tracked: TrackedRun) -> Path:
    """Returns the profile of the best trial."""
    space, trials, best = sweep.space(), search.finished(), search.best()
    if not best:
        raise RatchetError(f"No trial finished. The last one {trial_outcome(trials[-1])}")
    rows = [
        {"number": trial.number, "state": trial.state.name.lower(), "settings": trial.params}
        | trial.user_attrs.get("scores", {})
        | {"lost_abilities": lost_abilities_of(trial)}
        | {"reason": trial.user_attrs.get("reason"), "objective_by_stage": list(trial.intermediate_values.values())}
        for trial in trials
    ]
    numbers = [trial.number for trial in best]
    write_json(sweep.folder / RESULTS, {"version": VERSIONS[RESULTS], "best": numbers, "trials": rows})
    profile = sweep.root / "profiles" / f"{sweep.folder.name}-best.yaml"
    _write_profile(profile, space, best[0])
    for file in (*draw_plots(sweep.folder, space, trials, best), sweep.folder / RESULTS, profile):
        tracked.log_file(file)
    whole = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    highest = [max(one.user_attrs["scores"]["objective"] for one in whole[: n + 1]) for n in range(len(whole))]
    tracked.log_rows({trial.number: {"best_objective": value} for trial, value in zip(whole, highest, strict=True)})
    tracked.tag({"best_trial": trial_title(best[0])})
    return profile


def _write_profile(path: Path, space: Space, trial: Trial | FrozenTrial) -> None:
    layer = {key: value for key, value in space.layer(trial.params).items() if key != "sweep"}
    write_yaml(path, layer, f"The settings of trial {trial_title(trial)}.")
