"""The main flow: base, then each stage as a subflow, with an evaluation on every environment after each."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from prefect import flow

from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.config.model import POCKET
from ratchet.config.schema import BASE
from ratchet.files import copy_folder, read_json, write_json, write_jsonl, write_text
from ratchet.progress import Progress
from ratchet.results.report import render_report
from ratchet.results.run_folder import RunFolder, default_name, open_run
from ratchet.results.summary import Summary
from ratchet.tasks.coverage import coverage_notes
from ratchet.tasks.prefect_tasks import run_task
from ratchet.tasks.preflight import preflight
from ratchet.tasks.steps import DEMONSTRATIONS, EVALUATION, HISTORY, MODEL, Job, Pipeline, Snapshot, read_history
from ratchet.tasks.tracking import TrackedRun, Tracker
from ratchet.training.evaluation import Evaluation
from ratchet.training.loop import Metrics
from ratchet.workspace import Workspace


@dataclass
class _Run:
    pipeline: Pipeline
    folder: RunFolder
    tracked: TrackedRun
    demonstrations: dict[str, Path] = field(default_factory=dict)
    histories: dict[str, list[Metrics]] = field(default_factory=dict)
    matrix: list[list[Evaluation]] = field(default_factory=list)

    def task(self, name: str, title: str, job: Job) -> Path:
        return run_task(name, title, job, self.pipeline.workspace.store)


# A flow's parameters are sent to the server, and these cannot be.
shown_progress: ContextVar[Progress | None] = ContextVar("shown_progress", default=None)
_current: ContextVar[_Run] = ContextVar("current_run")


@flow(name="ratchet-continual")
def continual(
    workspace: str = ".", profile: str = DEFAULT_PROFILE, name: str | None = None, settings: Sequence[str] = ()
) -> Path:
    """Train through the stages and return the run's folder. `settings` are as for --set."""
    with _begin(Workspace.find(Path(workspace)), profile, name, settings) as run:
        config = run.pipeline.config
        _collect_demonstrations(run)
        model = _base_model(run)
        _evaluate(run, BASE, model)
        for number, settings_of_stage in enumerate(config.stages):
            model = stage.with_options(flow_run_name=_literal(settings_of_stage.name))(number, model)
        _conclude(run)
        return run.folder.path


@flow(name="ratchet-stage")
def stage(number: int, start: str) -> str:
    """Train one stage from the model `start`, evaluate it, and return the new model."""
    run = _current.get()
    config = run.pipeline.config
    settings = config.stages[number]
    shared = config.model_dump(mode="json", include={"seed", "model", "prompt"})
    parameters = shared | settings.model_dump(mode="json") | {"envs": config.envs[settings.env].model_dump(mode="json")}
    demonstrations = run.demonstrations[settings.env] if settings.method.uses_demonstrations else None
    job = run.pipeline.stage(settings, Snapshot(start), demonstrations, lambda history: tracked.log_history(history))
    with run.tracked.child(settings.name, job.key).active(parameters) as tracked:
        result = run.task("train", f"train {settings.name}", job)
        history = run.histories[settings.name] = read_history(result)
        tracked.log_history(history, final=True)
        copy_folder(result / MODEL, run.folder.path / settings.name / MODEL)
        shutil.copyfile(result / HISTORY, run.folder.path / settings.name / HISTORY)
        row = _evaluate(run, settings.name, str(result / MODEL))
        tracked.log_new({f"{config.evaluation.split}/success/{env}": cell.success for env, cell in row.items()})
    return str(result / MODEL)


@contextmanager
def _begin(workspace: Workspace, profile: str, name: str | None, settings: Sequence[str]) -> Iterator[_Run]:
    config = load_config(workspace.root, profile, settings)
    with Pipeline(workspace, config, shown_progress.get()) as pipeline:
        preflight(pipeline)
        tracker = Tracker(workspace)
        identity, resolved = pipeline.identity(), config.model_dump(mode="json")
        with (
            open_run(
                workspace, default_name(profile, identity) if name is None else name, identity, resolved
            ) as folder,
            tracker.run(folder.name, folder.id).active(resolved | {"inputs": identity["inputs"]}) as tracked,
        ):
            origins = ", ".join(f"{env} ({pipeline.env(env).data.origin} data)" for env in config.columns)
            pipeline.progress.say(f"Run {folder.name}: {origins}")
            _current.set(run := _Run(pipeline, folder, tracked))
            yield run


def _collect_demonstrations(run: _Run) -> None:
    config = run.pipeline.config
    supervised = [stage.env for stage in config.stages if stage.method.uses_demonstrations]
    for env in dict.fromkeys([*supervised, *config.base_envs]):
        run.demonstrations[env] = run.task("demonstrate", f"demonstrate {env}", run.pipeline.demonstrations(env))
        for note in coverage_notes(run.pipeline, env, run.demonstrations[env] / DEMONSTRATIONS):
            run.pipeline.progress.say(note)


def _base_model(run: _Run) -> str:
    if run.pipeline.config.model.name != POCKET:
        return run.pipeline.config.model.name
    model = run.task("build base", "build base", run.pipeline.base(run.demonstrations)) / MODEL
    copy_folder(model, run.folder.path / BASE / MODEL)
    return str(model)


def _evaluate(run: _Run, row_name: str, model: str) -> dict[str, Evaluation]:
    row = {}
    for env in run.pipeline.config.columns:
        result = run.task(
            "evaluate", f"evaluate {row_name} on {env}", run.pipeline.evaluation(Snapshot(model), env, row_name)
        )
        row[env] = Evaluation.model_validate(read_json(result / EVALUATION))
    episodes = ({"version": 1, "env": env, **outcome.model_dump()} for env in row for outcome in row[env].outcomes)
    write_jsonl(run.folder.path / row_name / "episodes.jsonl", episodes)
    run.matrix.append(list(row.values()))
    return row


def _conclude(run: _Run) -> None:
    config, folder = run.pipeline.config, run.folder
    summary = Summary.of(
        folder.name, config, {env: run.pipeline.env(env).data.origin for env in config.columns}, run.matrix
    )
    write_json(folder.metrics, summary)
    write_text(folder.report, render_report(summary, run.histories))
    run.tracked.log_summary(summary, [folder.metrics, folder.report])


def _literal(name: str) -> str:
    """Prefect reads a run's name as a format string."""
    return name.replace("{", "{{").replace("}", "}}")
