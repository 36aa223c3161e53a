"""What each stage of dvc.yaml does: it takes the run as far as its node, and copies that result to outputs/."""

import os
from dataclasses import dataclass, replace

from dvc.env import DVC_EXP_BASELINE_REV

from ratchet.common.progress import Progress
from ratchet.config.loading import as_layer
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.results.branching import Plan, plan_run
from ratchet.results.summary import Summary
from ratchet.tasks.checks.data_checks import require_passed
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.experiments.dvc_report import write_report
from ratchet.tasks.graph import dvc_yaml
from ratchet.tasks.graph.dvc_runner import DvcRunner
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.run import Run
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime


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
        return _report(_execute(plan, runner), plan.config)
    if not runner.wanted:
        raise dvc_yaml.stale(f"they have no step {name}", profile)
    if runner.wanted in graph.stages:
        run = _execute(plan, runner)
        runner.write_output(run.results, run.folder.path)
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


def _report(run: Run, config: Config) -> Summary:
    workspace = run.runtime.workspace
    summary = write_report(run, as_layer(config, workspace.root))
    if new := dvc_yaml.follow_loaded_files(workspace, config, run.plan.profile):
        run.say(
            f"{dvc_yaml.PIPELINE_FILE} now also follows {', '.join(new[:8])}, which the environments read. "
            "Run `dvc commit --force` to record that, which computes nothing."
        )
    return summary
