"""A run from start to end: its steps in order, its folder under runs/, and its records in MLflow and DVC."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ratchet.common.errors import OutageError
from ratchet.config.loading import as_layer
from ratchet.config.model import POCKET
from ratchet.config.schema import BASE
from ratchet.models.loading.adapter_base import base_of
from ratchet.probes.readings import ProbeReading, read_readings, write_readings
from ratchet.results.abilities import probe_columns
from ratchet.results.branching import Plan
from ratchet.results.history import read_history
from ratchet.results.outcomes import EPISODES, has_outcomes, write_outcomes
from ratchet.results.own_files import OWN_FILES
from ratchet.results.recording import read_training_episodes
from ratchet.results.report import render_report
from ratchet.results.report_episodes import choose_episodes
from ratchet.results.run_folder import RunFolder, default_name, open_run
from ratchet.results.summary import Summary
from ratchet.storage.disk import explaining_full_disk
from ratchet.storage.files import content_digest, copy_folder, write_json, write_text
from ratchet.tasks.agents.snapshot import MODEL
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.checks.coverage import coverage_notes
from ratchet.tasks.checks.data_checks import DATA_DOCS, require_passed
from ratchet.tasks.checks.judging import judge_warnings
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph.chain import Chain
from ratchet.tasks.graph.continuation import Continuation, refuse_costly_growth
from ratchet.tasks.graph.runner import Runner, Step
from ratchet.tasks.graph.steps import Pipeline
from ratchet.tasks.observers.announcing import format_notes, method_lines, probe_notes
from ratchet.tasks.observers.promotion import contest
from ratchet.tasks.tracking.lineage import dvc_hashes, source_tags
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.skill_records import log_skills
from ratchet.tasks.tracking.traces import log_traces
from ratchet.tasks.tracking.tracker import TrackedRun, Tracker, reaching_mlflow
from ratchet.tasks.tracking.versioning import publish
from ratchet.training.evaluation import Evaluation


@dataclass(frozen=True)
class Nesting:
    """For a run that is part of something larger, such as a sweep."""

    folder: Path
    tracked_id: str
    title: str
    kind: str


class Run:
    """Call `prepare`, `train` for each stage in turn, and `conclude`."""

    def __init__(self, chain: Chain, folder: RunFolder, tracked: TrackedRun, may_grow: bool = True) -> None:
        self.chain, self.folder, self.tracked = chain, folder, tracked
        self.config, self._pipeline, self._workspace = chain.config, chain.pipeline, chain.pipeline.workspace
        self._say = chain.pipeline.progress.say
        self._sources: dict[str, str] = {}
        self._continuation = Continuation(chain, folder, may_grow)
        self._unregistered: list[tuple[int, TrackedRun]] = []
        self.matrix: list[dict[str, Evaluation]] = []
        self._readings: list[dict[str, ProbeReading]] = []

    def prepare(self) -> None:
        """The data is checked before any model is loaded."""
        demonstrations, checks = self.chain.demonstration_files(), self.chain.checks()
        self._sources = source_tags(self._workspace, self._pipeline.progress)
        used = {f"demonstrations.{env}": file for env, file in demonstrations.items()}
        used |= {f"seed_bank.{env}": file for env, file in self._pipeline.seed_banks().items()}
        self.tracked.tag(self._sources | dvc_hashes(self._workspace, used))
        copy_folder(checks / DATA_DOCS, self.folder.path / DATA_DOCS)
        self.tracked.log_folder(checks / DATA_DOCS, DATA_DOCS)
        require_passed(checks, self.folder.path / DATA_DOCS)
        for env, file in demonstrations.items():
            for note in coverage_notes(self._pipeline, env, file):
                self._say(note)
        for warning in judge_warnings(self._pipeline):
            self._say(warning)
        if self.config.model.name == POCKET:
            self._keep(BASE, self.chain.base())
        self._continuation.share_kept()
        self._measure_finished_rows()
        self._evaluate(0, BASE)

    def train(self, number: int) -> None:
        config, settings = self.config, self.config.stages[number]
        shared = config.model_dump(mode="json", include={"seed", "model", "engines", "prompt"})
        envs = {env: config.envs[env].model_dump(mode="json") for env in settings.envs}
        parameters = shared | settings.model_dump(mode="json") | {"envs": envs.get(str(settings.env), envs)}
        with self.tracked.child(settings.name, self._continuation.begin(number)).active(parameters) as tracked:
            tracked.tag({"ratchet.run": self.folder.name} | self._sources | self._inputs_of(number))
            result = self._continuation.train(number, tracked.log_history)
            tracked.tag(dvc_hashes(self._workspace, {"bank": self.chain.snapshot(number + 1).bank}))
            tracked.log_history(read_history(result), final=True)
            self._keep(settings.name, result)
            row = self._evaluate(number + 1, settings.name)
            scores = {f"{config.evaluation.split}/success/{env}": cell.success for env, cell in row.items()}
            scores |= {reading.metric(name): reading.value for name, reading in self._readings[-1].items()}
            tracked.log_rows({settings.train.steps - 1: scores})
            log_skills(tracked, result, config.evaluation.split, row)
            tracked.send(lambda: log_traces(tracked.client, tracked.id, settings.name, row))
            if config.registry.enabled:
                self._unregistered.append((number, tracked))
                # The registry must be asked and answered, so through an outage the stage waits its turn.
                with suppress(OutageError):
                    if tracked.catch_up():
                        self._register_waiting()

    def conclude(self) -> Summary:
        config, folder = self.config, self.folder
        origins = {env: self._pipeline.env(env).data.origin for env in config.columns}
        matrix = [list(row.values()) for row in self.matrix]
        lost = self.chain.lost_abilities(len(config.stages))
        summary = Summary.of(folder.name, config, origins, matrix, self._readings, lost)
        results = {stage.name: self.chain.stage(number) for number, stage in enumerate(config.stages)}
        write_json(folder.metrics, summary)
        bank = self.chain.snapshot(len(config.stages)).read_bank()
        histories = {name: read_history(at) for name, at in results.items()}
        viewer = choose_episodes(summary, matrix, {name: read_training_episodes(at) for name, at in results.items()})
        write_text(folder.report, render_report(summary, histories, bank, viewer))
        self.tracked.log_summary(summary, [folder.metrics, folder.report])
        if config.publish.enabled:
            self.chain.runner.do(Step("publish"), self._publish)
        return summary

    def register_remaining(self) -> None:
        """The stages that an outage of MLflow has kept from the registry."""
        if self._unregistered:
            self.tracked.deliver()
            self._register_waiting()

    def _register_waiting(self) -> None:
        while self._unregistered:
            self._register(*self._unregistered[0])
            self._unregistered.pop(0)

    def _keep(self, row: str, result: Path) -> None:
        if result != self.folder.path / row:
            self.folder.withdraw_conclusion()
            # An inherited stage belongs to another run, and may well have known an earlier version of a file.
            copy_folder(result, self.folder.path / row, leaving_out=[OWN_FILES] if row in self.chain.inherited else [])

    def _inputs_of(self, number: int) -> dict[str, str]:
        stage = self.config.stages[number]
        if stage.name in self.chain.inherited:
            return {"ratchet.inherited_from": self.chain.inherited[stage.name].parent.name}
        used = {"starting_bank": self.chain.snapshot(number).bank}
        for env in stage.envs:
            suffix = f".{env}" if stage.envs[1:] else ""
            used[f"seed_bank{suffix}"] = self._pipeline.seed_banks().get(env)
            if stage.demonstrated:
                used[f"demonstrations{suffix}"] = self.chain.demonstration_files()[env]
        return dvc_hashes(self._workspace, used)

    def _measure_finished_rows(self) -> None:
        """An upgrade or a new column changes how every row is measured, so they are replaced together or not at all."""
        names = [BASE, *(stage.name for stage in self.config.stages if stage.name in self._continuation.kept)]
        measured = [
            (number, name) for number, name in enumerate(names) if (self.folder.path / name / EPISODES).exists()
        ]
        rows = {name: (self._play(number, name), self.chain.probes(number)) for number, name in measured}
        at = self.folder.path
        if all(has_outcomes(at / name, row) and read_readings(at / name) == read for name, (row, read) in rows.items()):
            return
        self.folder.withdraw_conclusion()
        for name in rows:
            (at / name / EPISODES).unlink()
        for name, (row, readings) in rows.items():
            self._write_row(name, row, readings)

    def _play(self, number: int, name: str) -> dict[str, Evaluation]:
        return {env: self.chain.evaluation(self.chain.snapshot(number), env, name) for env in self.config.columns}

    def _write_row(self, name: str, row: Mapping[str, Evaluation], readings: Mapping[str, ProbeReading]) -> None:
        # The probes first, since a row counts as measured once its outcomes are there.
        write_readings(self.folder.path / name, readings)
        write_outcomes(self.folder.path / name, row)

    def _evaluate(self, number: int, name: str) -> dict[str, Evaluation]:
        row = self._play(number, name)
        self._readings.append(self.chain.probes(number))
        self._write_row(name, row, self._readings[-1])
        self.matrix.append(row)
        columns = probe_columns(self.config.ability_probes, self._readings)
        lost = self.chain.lost_abilities(number) if number else []
        for note in (*format_notes(name, row), *probe_notes(name, columns, self._readings[-1], lost)):
            self._say(note)
        return row

    def _register(self, number: int, tracked: TrackedRun) -> None:
        stage, result = self.config.stages[number], self.chain.stage(number)
        registry = Registry(tracked.client, self._workspace, self.config.registry.name)
        record = StoredAgent.of_run(self.folder.path, stage.name).record
        tags = {"run": self.folder.name, "stage": stage.name}
        register = reaching_mlflow()(lambda: registry.register(tracked.id, result, record, tags))
        version = self.chain.runner.do(Step("register", stage.name), register)
        with reaching_mlflow():
            verdict = contest(self.chain, registry, version, number)
        name = f"{registry.name}/{version.version}"
        tracked.tag({"registered_as": name, "promoted": str(verdict.promoted).lower(), "reason": verdict.reason})
        self._say(
            f"{stage.name} is model {name}, {'promoted' if verdict.promoted else 'not promoted'}. {verdict.reason}"
        )

    def _publish(self) -> None:
        after = {stage.name: self.chain.snapshot(row) for row, stage in enumerate(self.config.stages, start=1)}
        files = {
            "demonstrations": self.chain.demonstration_files(),
            "skills": {name: one.bank for name, one in after.items() if one.bank and one.read_bank().skills},
        }
        for pointer in publish(self._workspace, files, self.config.publish.push, self._pipeline.progress):
            self.tracked.log_file(pointer, "dvc")


Train = Callable[[Run, int], None]
"""Trains one stage, at once or as a subflow."""


@contextmanager
def started_run(
    runner: Runner, plan: Plan, profile: str, name: str | None, nesting: Nesting | None = None
) -> Iterator[Run]:
    workspace, config = runner.workspace, plan.config
    with explaining_full_disk(workspace.root), Pipeline(workspace, config, runner.progress) as pipeline:
        preflight(pipeline)
        tracker = Tracker(workspace, runner.progress.say)
        identity, settings = pipeline.identity() | _inheritance(plan.inherited), as_layer(config, workspace.root)
        name = default_name(workspace, Path(profile).stem, identity, runner.trained_agents()) if name is None else name
        if not nesting:
            refuse_costly_growth(workspace, name, config.stages)
        with open_run(workspace, name, identity, settings, nesting.folder if nesting else None) as folder:
            tracked = (
                tracker.run(nesting.title, folder.id, nesting.kind, nesting.tracked_id)
                if nesting
                else tracker.run(folder.name, folder.id, "run")
            )
            parameters = {key: value for key, value in settings.items() if key not in ("sweep", "study")}
            with tracked.active(parameters | {"inputs": identity["inputs"]}):
                origins = ", ".join(f"{env} ({pipeline.env(env).data.origin} data)" for env in config.columns)
                runner.progress.say(f"Run {folder.name}: {origins}")
                for line in method_lines(config, plan.inherited):
                    runner.progress.say(line)
                run = Run(Chain(pipeline, runner, plan.inherited), folder, tracked, may_grow=not nesting)
                yield run
                run.register_remaining()
            runner.deliver()


def _inheritance(inherited: Mapping[str, Path]) -> dict[str, object]:
    for at in inherited.values():
        # An adapter whose base has changed is refused now, before the run has a folder.
        base_of(at / MODEL)
    return {"inherited": {row: content_digest(at / MODEL)[:16] for row, at in inherited.items()}} if inherited else {}
