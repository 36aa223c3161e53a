"""A study from start to end: its folder, each run nested in it, and the comparison that it leaves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.layers import Layer
from ratchet.config.loading import as_layer, load_layer
from ratchet.config.study import Study
from ratchet.results.arm_lookup import record_study, study_arms, study_run_name
from ratchet.results.branching import Plan
from ratchet.results.comparison import Comparison, compare
from ratchet.results.comparison_formats import FORMATS
from ratchet.results.run_folder import default_name, open_run, unchanged_record
from ratchet.storage.files import write_text
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.observers.tracking import Tracking
from ratchet.tasks.observers.usual import usual_observers
from ratchet.tasks.runtime.identities import run_identity
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.lineage import source_tags
from ratchet.tasks.tracking.tracker import TrackedRun, Tracker

COMPARISON = "comparison"


@dataclass(frozen=True)
class StartedStudy:
    """All that a worker process needs to take part."""

    root: Path
    layer: Layer
    methods: tuple[str, ...]
    folder: Path
    tracked_id: str

    def study(self) -> Study:
        return Study(self.root, self.layer, self.methods)


@contextmanager
def started_study(
    runner: Runner, profile: str, name: str | None, settings: Sequence[str], methods: Sequence[str]
) -> Iterator[tuple[StartedStudy, TrackedRun]]:
    workspace = runner.workspace
    layer = load_layer(workspace.root, profile, settings)
    study = Study(workspace.root, layer, methods)
    with Runtime(workspace, study.base, runner.progress) as runtime:
        identities = _checked_identities(runtime, study)
        # Without the methods and seeds, so that more of either go on in the same study.
        shared = {"study": run_identity(runtime)}
    name = default_name(workspace, f"study-{Path(profile).stem}", shared) if name is None else name
    with open_run(workspace, name, shared, as_layer(study.base, workspace.root)) as folder:
        for method, seed in product(study.methods, study.seeds):
            if ((place := folder.path / study_run_name(method, seed)) / "run.json").exists():
                unchanged_record(workspace, place, identities[method] | {"seed": seed})
        record_study(folder.path, study.methods, study.seeds)
        tracked = Tracker(workspace, runner.progress.say).run(folder.name, folder.id, "study")
        with tracked.active({"study": {"methods": study.methods, "seeds": study.seeds}}):
            tracked.tag(source_tags(workspace, runner.progress))
            runner.progress.say(f"Study {folder.name}: {', '.join(study.methods)}, with the seeds {study.seeds}")
            yield StartedStudy(workspace.root, layer, tuple(study.methods), folder.path, tracked.id), tracked


def _checked_identities(base: Runtime, study: Study) -> dict[str, dict[str, Any]]:
    """Give each method's identity. One that could not be paired with the baseline is refused before any training."""
    identities, measured_on, baseline = {}, {}, study.methods[0]
    for method, config in study.configs.items():
        with Runtime(base.workspace, config, base.progress, lender=base) as runtime:
            preflight(runtime)
            identities[method], envs = run_identity(runtime), {env: runtime.env(env) for env in config.columns}
            measured_on[method] = {
                name: (config.evaluation.split, env.data.digest, env.tasks(runtime.evaluation_split(name)))
                for name, env in envs.items()
            }
        common = [env for env in measured_on[method] if env in measured_on[baseline]]
        if not common or any(measured_on[method][env] != measured_on[baseline][env] for env in common):
            raise RatchetError(
                f"The study's methods {baseline!r} and {method!r} would be measured on different tasks, so they could "
                "not be paired. They need a common environment, with the same data, split and evaluation_tasks."
            )
    return identities


def run_method(started: StartedStudy, method: str, seed: int, runner: Runner) -> str | None:
    """Returns why the run failed, if it did. An outage would fail the other runs too, so it stops the study."""
    name, config = study_run_name(method, seed), started.study().config(method, seed)
    tracking = Tracking(started.tracked_id, tags={"study": started.folder.name, "method": method})
    try:
        execute(Plan(config, {}, name=name, within=started.folder), runner, usual_observers(tracking))
    except OutageError:
        raise
    except RatchetError as error:
        return f"{name}: {error}"
    return None


def conclude_study(started: StartedStudy, tracked: TrackedRun, failures: Sequence[str]) -> Comparison:
    if failures:
        lines = [f"{len(failures)} of the study's runs failed. `ratchet compare {started.folder.name}` has the others."]
        raise RatchetError("\n".join([*lines, *failures]))
    comparison = compare(study_arms(started.folder, started.methods), started.study().settings.detect)
    for suffix, writer in FORMATS.values():
        write_text(file := started.folder / f"{COMPARISON}{suffix}", writer(comparison))
        tracked.log_file(file)
    return comparison
