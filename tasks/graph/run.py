"""A run in progress. It asks the graph for each row's agent and measurements, and writes them to runs/NAME."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ratchet.config.schema import BASE
from ratchet.probes.readings import ProbeReading, read_readings, write_readings
from ratchet.results.abilities import fallen, fallen_envs, probe_columns
from ratchet.results.branching import Plan
from ratchet.results.falls import Scores, task_scores
from ratchet.results.history import read_history
from ratchet.results.outcomes import EPISODES, has_outcomes, write_outcomes
from ratchet.results.own_files import OWN_FILES
from ratchet.results.recording import read_training_episodes
from ratchet.results.report import render_report
from ratchet.results.report_episodes import choose_episodes
from ratchet.results.run_folder import RunFolder
from ratchet.results.summary import Summary
from ratchet.storage.disk import link_folder
from ratchet.storage.files import write_json, write_text
from ratchet.storage.weights import share_result
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.checks.coverage import coverage_notes
from ratchet.tasks.checks.data_checks import DATA_DOCS, require_passed
from ratchet.tasks.checks.judging import judge_warnings
from ratchet.tasks.graph.continuation import Continuation
from ratchet.tasks.graph.data_nodes import demonstration_files
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.wiring import Graph
from ratchet.training.evaluation import Evaluation
from ratchet.training.metrics import Metrics


class Run:
    def __init__(self, plan: Plan, graph: Graph, results: Results, folder: RunFolder) -> None:
        self.plan, self.graph, self.results, self.folder = plan, graph, results, folder
        self.config, self.runtime, self.say = plan.config, results.runtime, results.runtime.progress.say
        self.continuation = Continuation(plan, graph, results, folder)
        self.matrix: list[dict[str, Evaluation]] = []
        self.readings: list[dict[str, ProbeReading]] = []

    def snapshot(self, row: int) -> Snapshot:
        return self.results.snapshot(self.graph.agents[row])

    def stage_result(self, number: int) -> Path:
        return self.results.folder(self.graph.stages[number])

    def demonstrations(self) -> dict[str, Path]:
        return demonstration_files(self.results, self.graph.checks.demonstrations)

    def check_data(self) -> None:
        self.results.gather(self.graph.checks.demonstrations)
        link_folder(self.results.folder(self.graph.checks) / DATA_DOCS, self.folder.path / DATA_DOCS)

    def prepare_base(self) -> None:
        """No model is loaded unless the data has passed its checks."""
        require_passed(self.results.folder(self.graph.checks), self.folder.path / DATA_DOCS)
        for env, file in self.demonstrations().items():
            for note in coverage_notes(self.runtime, env, file):
                self.say(note)
        for env in self.config.used_envs:
            for note in self.runtime.env(env).data_notes():
                self.say(f"{env}: {note}")
        for warning in judge_warnings(self.runtime):
            self.say(warning)
        if base := self.graph.trained.get(BASE):
            self._keep(BASE, self.results.folder(base))
        self._measure_finished_rows()

    def train(self, number: int, on_step: Callable[[Sequence[Metrics]], None]) -> None:
        self._keep(self.graph.rows[number + 1], self.continuation.train(number, on_step))

    def measure(self, row: int) -> None:
        evaluations, readings = self._evaluations(row), self._probes(row)
        self._write_row(self.graph.rows[row], evaluations, readings)
        self.matrix.append(evaluations)
        self.readings.append(readings)

    def lost_abilities(self, row: int) -> list[str]:
        """An agent is always set against the base, so that small falls cannot add up from champion to champion."""

        def success(number: int, env: str) -> Scores:
            # A probe such as AIME has test tasks only.
            can_validate = self.runtime.env(env).all_tasks("validation")
            node = self.graph.evaluation(number, env, "validation" if can_validate else None)
            return task_scores(node.read(self.results).outcomes)

        probes = probe_columns(self.config.ability_probes, [self._probes(0), self._probes(row)])
        before, now = ({env: success(number, env) for env in self.config.untrained_envs} for number in (0, row))
        return [*fallen(probes), *fallen_envs(before, now, self.config.registry.tolerance)]

    def conclude(self) -> Summary:
        config, folder, last = self.config, self.folder, len(self.config.stages)
        origins = {env: self.runtime.env(env).data.origin for env in config.columns}
        matrix = [list(row.values()) for row in self.matrix]
        summary = Summary.of(folder.name, config, origins, matrix, self.readings, self.lost_abilities(last))
        results = {stage.name: self.stage_result(number) for number, stage in enumerate(config.stages)}
        write_json(folder.metrics, summary)
        histories = {name: read_history(at) for name, at in results.items()}
        viewer = choose_episodes(summary, matrix, {name: read_training_episodes(at) for name, at in results.items()})
        write_text(folder.report, render_report(summary, histories, self.snapshot(last).read_bank(), viewer))
        return summary

    def _keep(self, row: str, result: Path) -> None:
        if result != self.folder.path / row:
            self.folder.withdraw_conclusion()
            # An inherited stage belongs to another run, and may well have known an earlier version of a file.
            left_out = [OWN_FILES] if row in self.plan.inherited else []
            share_result(result, self.folder.path / row, self.runtime.workspace.weight_folders, left_out)

    def _measure_finished_rows(self) -> None:
        """An upgrade or a new column changes how every row is measured, so they are replaced together or not at all."""
        at, finished = self.folder.path, {BASE, *self.continuation.kept}
        rows = {
            name: (self._evaluations(row), self._probes(row))
            for row, name in enumerate(self.graph.rows)
            if name in finished and (at / name / EPISODES).exists()
        }
        if all(has_outcomes(at / name, row) and read_readings(at / name) == read for name, (row, read) in rows.items()):
            return
        self.folder.withdraw_conclusion()
        for name in rows:
            (at / name / EPISODES).unlink()
        for name, (row, readings) in rows.items():
            self._write_row(name, row, readings)

    def _evaluations(self, row: int) -> dict[str, Evaluation]:
        nodes = [self.graph.evaluation(row, env) for env in self.config.columns]
        self.results.gather(nodes)
        return {node.env: node.read(self.results) for node in nodes}

    def _probes(self, row: int) -> dict[str, ProbeReading]:
        return read_readings(self.results.folder(self.graph.probes(row))) if self.config.ability_probes else {}

    def _write_row(self, name: str, row: Mapping[str, Evaluation], readings: Mapping[str, ProbeReading]) -> None:
        # The probes first, since a row counts as measured once its outcomes are there.
        write_readings(self.folder.path / name, readings)
        write_outcomes(self.folder.path / name, row)
