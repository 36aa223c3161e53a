"""Records a run in MLflow as it goes, with a child run for each stage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ratchet.config.loading import as_layer
from ratchet.config.schema import StageSettings
from ratchet.results.history import read_history
from ratchet.results.stage_methods import StageMethod
from ratchet.results.summary import Summary
from ratchet.tasks.checks.data_checks import DATA_DOCS
from ratchet.tasks.graph.execute import stage_title
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.run import Run
from ratchet.tasks.runtime.identities import env_inputs
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.runtime.stage_skills import seed_banks
from ratchet.tasks.tracking.lineage import dvc_hashes, source_tags
from ratchet.tasks.tracking.skill_records import log_skills
from ratchet.tasks.tracking.traces import log_traces
from ratchet.tasks.tracking.tracker import Tracker
from ratchet.training.metrics import Metrics
from ratchet.training.settling import MENDING_METRICS


@dataclass
class Tracking(Observer):
    """Its fields are for a run that is part of a sweep or a study. Later observers write to `tracked` and `stage`."""

    parent_id: str | None = None
    title: str | None = None
    kind: str = "run"
    tags: Mapping[str, str] = field(default_factory=dict)

    def before_run(self, runtime: Runtime) -> None:
        self._tracker = Tracker(runtime.workspace, runtime.progress.say)

    @contextmanager
    def around_run(self, run: Run) -> Iterator[None]:
        self.tracked = self._tracker.run(self.title or run.folder.name, run.folder.id, self.kind, self.parent_id)
        settings = as_layer(run.config, run.runtime.workspace.root)
        parameters = {key: value for key, value in settings.items() if key not in ("sweep", "study")}
        with self.tracked.active(parameters | {"inputs": env_inputs(run.runtime)}):
            self._sources = source_tags(run.runtime.workspace, run.runtime.progress)
            self.tracked.tag({**self._sources, **_method_tags(run.config.stages), **self.tags})
            yield

    def data_checked(self, run: Run) -> None:
        workspace = run.runtime.workspace
        used = {f"demonstrations.{env}": file for env, file in run.demonstrations().items()}
        used |= {f"seed_bank.{env}": file for env, file in seed_banks(workspace, run.config).items()}
        self.tracked.tag(dvc_hashes(workspace, used))
        self.tracked.log_folder(run.results.folder(run.graph.checks) / DATA_DOCS, DATA_DOCS)

    @contextmanager
    def around_stage(self, run: Run, number: int, attempt: str) -> Iterator[None]:
        config, settings = run.config, run.config.stages[number]
        shared = config.model_dump(mode="json", include={"seed", "model", "engines", "prompt"})
        envs = {env: config.envs[env].model_dump(mode="json") for env in settings.envs}
        parameters = shared | settings.model_dump(mode="json") | {"envs": envs.get(str(settings.env), envs)}
        with self.tracked.child(stage_title(run, number), attempt).active(parameters) as self.stage:
            names = {"ratchet.run": run.folder.name, "stage": settings.name}
            self.stage.tag(names | _method_tags([settings]) | self._sources | _inputs_of(run, number))
            yield

    def step_trained(self, history: Sequence[Metrics]) -> None:
        self.stage.log_history(history)

    def stage_trained(self, run: Run, number: int) -> None:
        self.stage.tag(dvc_hashes(run.runtime.workspace, {"bank": run.snapshot(number + 1).bank}))
        self.stage.log_history(history := read_history(run.stage_result(number)), final=True)
        # The last step may have been logged before the stage was mended.
        if mended := {name: value for name, value in history[-1].items() if name.startswith(MENDING_METRICS)}:
            self.stage.log_rows({len(history) - 1: mended})

    def row_measured(self, run: Run, row: int) -> None:
        if not row:
            return
        tracked, settings, split, cells = (
            self.stage,
            run.config.stages[row - 1],
            run.config.evaluation.split,
            run.matrix[row],
        )
        scores = {f"{split}/success/{env}": cell.success for env, cell in cells.items()}
        scores |= {f"{split}/loss/{env}": cell.loss for env, cell in cells.items() if cell.loss is not None}
        scores |= {reading.metric(name): reading.value for name, reading in run.readings[row].items()}
        tracked.log_rows({settings.train.steps - 1: scores})
        log_skills(tracked, run.stage_result(row - 1), split, cells)
        tracked.send(lambda: log_traces(tracked.client, tracked.id, settings.name, cells))

    def concluded(self, run: Run, summary: Summary) -> None:
        self.tracked.log_summary(summary, [run.folder.metrics, run.folder.report])


def _method_tags(stages: Sequence[StageSettings]) -> dict[str, str]:
    """Each tag has one value where the stages agree, and otherwise lists each stage's."""
    texts = [StageMethod.of(stage).texts() for stage in stages]
    by_tag = {tag: [one[tag] for one in texts] for tag in texts[0]}
    return {tag: ", ".join(values) if len(set(values)) > 1 else values[0] for tag, values in by_tag.items()}


def _inputs_of(run: Run, number: int) -> dict[str, str]:
    stage, workspace = run.config.stages[number], run.runtime.workspace
    if stage.name in run.plan.inherited:
        return {"ratchet.inherited_from": run.plan.inherited[stage.name].parent.name}
    used = {"starting_bank": run.snapshot(number).bank}
    for env in stage.envs:
        suffix = f".{env}" if stage.envs[1:] else ""
        used[f"seed_bank{suffix}"] = seed_banks(workspace, run.config).get(env)
        if stage.demonstrated:
            used[f"demonstrations{suffix}"] = run.demonstrations()[env]
    return dvc_hashes(workspace, used)
