"""What each stage of dvc.yaml does: it takes the run as far as its node, and copies that result to outputs/."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from dvc.env import DVC_EXP_BASELINE_REV

from ratchet.common.progress import Progress
from ratchet.common.text import for_spreadsheet
from ratchet.config.workspace import Workspace
from ratchet.results.branching import Plan, plan_run
from ratchet.results.history import read_history
from ratchet.results.own_files import OWN_FILES, OwnFilesRecord, own_files_within
from ratchet.results.retention import retention_metrics
from ratchet.results.summary import METRIC_TITLES, Summary
from ratchet.storage.files import read_model, write_json
from ratchet.tasks.checks.data_checks import require_passed
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph import dvc_yaml
from ratchet.tasks.graph.dvc_runner import DvcRunner
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.run import Run
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.metrics import Metrics


@dataclass(frozen=True)
class _UntilWanted(Observer):
    runner: DvcRunner

    def stage_trained(self, run: Run, number: int) -> None:
        if (node := run.graph.stages[number]) == self.runner.wanted:
            self.runner.note_trained(run.folder.path / node.subject)

    def should_stop(self, run: Run) -> bool:
        return run.graph.agents[len(run.matrix) - 1] == self.runner.wanted


def run_dvc_stage(workspace: Workspace, profile: str, name: str, progress: Progress) -> Summary | None:
    """The last stage returns the run's summary."""
    plan = plan_run(workspace.root, profile, ())
    dvc_yaml.require_current(workspace, plan.config, profile)
    runner, graph = DvcRunner(workspace, progress, plan.config, name), Graph(plan.config)
    if name == "report":
        return _report(_execute(plan, runner))
    if not runner.wanted:
        raise dvc_yaml.stale(f"they have no step {name}", profile)
    if runner.wanted in graph.stages:
        runner.write_output(_execute(plan, runner).results)
        return None
    # Demonstrations, checks and the base belong to no run, so they need neither a run's folder nor MLflow.
    with Runtime(workspace, plan.config, progress) as runtime:
        preflight(runtime)
        results = Results(runtime, runner)
        if runner.wanted not in graph.checks.demonstrations:
            require_passed(results.folder(graph.checks))
        runner.write_output(results)
    runner.deliver()
    return None


def _execute(plan: Plan, runner: DvcRunner) -> Run:
    # Only now, since MLflow takes seconds to import.
    from ratchet.tasks.observers.usual import usual_observers

    # The outputs are under DVC already. An experiment is made to be thrown away, and a champion may be serving.
    off = ["publish", *(["registry"] if DVC_EXP_BASELINE_REV in os.environ else [])]
    changes = {key: getattr(plan.config, key).model_copy(update={"enabled": False}) for key in off}
    plan = replace(plan, config=plan.config.model_copy(update=changes))
    return execute(plan, runner, [*usual_observers(), _UntilWanted(runner)])


def _report(run: Run) -> Summary:
    workspace, config, summary = run.runtime.workspace, run.config, read_model(run.folder.metrics, Summary)
    output = workspace.root / dvc_yaml.REPORT
    scores = summary.model_dump(include=set(METRIC_TITLES), exclude_none=True)
    scores |= {"probes": {probe.name: probe.values[-1] for probe in summary.probes}} if summary.probes else {}
    write_json(
        output / dvc_yaml.SCORES, scores | {"success": dict(zip(summary.envs, summary.success[-1], strict=True))}
    )
    for file in (run.folder.report, run.folder.metrics):
        shutil.copyfile(file, output / file.name)
    write_tables(output, summary, {stage.name: read_history(run.folder.path / stage.name) for stage in config.stages})
    read = own_files_within(run.folder.path)
    write_json(output / OWN_FILES, OwnFilesRecord(files={name: max(read[name]) for name in sorted(read)}))
    if new := dvc_yaml.follow_loaded_files(workspace, config, run.plan.profile):
        run.say(
            f"{dvc_yaml.PIPELINE_FILE} now also follows {', '.join(new[:8])}, which the environments read. "
            "Run `dvc commit --force` to record that, which computes nothing."
        )
    return summary


def write_tables(output: Path, summary: Summary, histories: Mapping[str, Sequence[Metrics]]) -> None:
    by_stage = [
        {"stages_done": done, "stage": for_spreadsheet(summary.rows[done])}
        | retention_metrics(summary.success[: done + 1], summary.trained[:done])
        | {f"success/{env}": value for env, value in zip(summary.envs, summary.success[done], strict=True)}
        for done in range(1, len(summary.rows))
    ]
    pd.DataFrame(by_stage).fillna({"forgetting": 0}).to_csv(output / dvc_yaml.RETENTION, index=False)
    by_step = [
        {"stage": for_spreadsheet(stage)}
        | {name: metrics.get(name, 0) for name in ("success", "trigger_rate", "lambda")}
        for stage, history in histories.items()
        for metrics in history
    ]
    pd.DataFrame(by_step).to_csv(output / dvc_yaml.CURVES, index_label="step")
