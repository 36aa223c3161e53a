"""A sweep from start to end: what its trials share, each trial as a nested run, and the files that it leaves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from optuna.trial import FrozenTrial, Trial, TrialState

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.layers import Layer, write_yaml
from ratchet.config.loading import as_layer, load_layer
from ratchet.config.space import Space, point_title, short_names
from ratchet.results.branching import Plan
from ratchet.results.run_folder import default_name, open_run
from ratchet.storage.files import write_json
from ratchet.storage.store import identity
from ratchet.storage.versions import VERSIONS
from ratchet.tasks.checks.data_checks import require_passed
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.experiments.search import Search, lost_abilities_of, scores
from ratchet.tasks.experiments.sweep_plots import draw_plots
from ratchet.tasks.graph.chain import Chain
from ratchet.tasks.graph.run import Nesting, Train, started_run
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.steps import Pipeline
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


@contextmanager
def started_sweep(
    runner: Runner, profile: str, name: str | None, settings: Sequence[str]
) -> Iterator[tuple[Sweep, TrackedRun]]:
    workspace = runner.workspace
    layer = load_layer(workspace.root, profile, settings)
    space = Space(workspace.root, layer)
    with Pipeline(workspace, space.base, runner.progress) as pipeline:
        preflight(pipeline)
        whole = pipeline.identity() | {"sweep": identity(space.base.sweep)}
        # Here, since bad data would otherwise fail each trial in turn.
        require_passed(Chain(pipeline, runner).checks())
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


def run_trial(sweep: Sweep, search: Search, trial: Trial, runner: Runner, train: Train) -> None:
    """An outage or a crash leaves the trial to be resumed. A setting that cannot train fails it."""
    space, point = sweep.space(), trial.params
    config = space.config(point)
    nesting = Nesting(sweep.folder / "trials", sweep.tracked_id, trial_title(trial), "trial")
    trained = config.trained_columns
    try:
        with started_run(runner, Plan(config, {}), "", str(trial.number), nesting) as run:
            _write_profile(run.folder.path / "profile.yaml", space, trial)
            run.tracked.log_params({short: point[key] for key, short in short_names([*point]).items()})
            run.tracked.tag({"sweep": sweep.folder.name})
            run.prepare()
            for done in range(1, len(config.stages) + 1):
                train(run, done - 1)
                success = [[cell.success for cell in row.values()] for row in run.matrix]
                scored = scores(config.sweep, success, trained[:done])
                run.tracked.log_rows({done: {"objective_so_far": scored["objective"]}})
                if search.should_prune(trial, done, scored["objective"]):
                    run.tracked.tag({"outcome": "pruned"})
                    search.abandon(trial, TrialState.PRUNED, f"below the median after {config.stages[done - 1].name}")
                    return
            lost = run.conclude().lost_abilities
            scored = scores(config.sweep, success, trained, lost)
            # Only whole trials have this, so that sorting by it never sets a pruned one first.
            run.tracked.log_rows({done: {"objective": scored["objective"], "validation/retained": scored["retained"]}})
            run.tracked.tag({"outcome": "lost abilities" if lost else "complete"})
        search.complete(trial, scored, lost)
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
