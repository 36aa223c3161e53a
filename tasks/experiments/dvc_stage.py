"""What each stage of dvc.yaml does: the same step that the flow runs, then a copy of its result to outputs/."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from dvc.env import DVC_EXP_BASELINE_REV

from ratchet.common.progress import Progress
from ratchet.common.text import for_spreadsheet
from ratchet.config.model import POCKET
from ratchet.config.schema import BASE, Config
from ratchet.config.workspace import Workspace
from ratchet.results.branching import Plan, plan_run
from ratchet.results.history import read_history
from ratchet.results.own_files import OWN_FILES, OwnFilesRecord, own_files_within, read_own_files
from ratchet.results.retention import retention_metrics
from ratchet.results.summary import METRIC_TITLES, Summary
from ratchet.storage.files import copy_folder, write_json
from ratchet.tasks.checks.data_checks import require_passed
from ratchet.tasks.checks.judging import judge_warnings
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph import dvc_yaml as dvc_plan
from ratchet.tasks.graph.chain import Chain
from ratchet.tasks.graph.dvc_yaml import agent_output, demonstrations_output
from ratchet.tasks.graph.runner import Runner, Step
from ratchet.tasks.graph.steps import DEMONSTRATIONS, Job, Pipeline
from ratchet.tasks.tracking.versioning import slug
from ratchet.training.metrics import Metrics


class DvcRunner(Runner):
    """Takes what DVC has ready from outputs/, which after `dvc pull` is the only copy."""

    def __init__(self, workspace: Workspace, progress: Progress, ready: Mapping[Step, Path]) -> None:
        super().__init__(workspace, progress)
        self._ready = ready

    def trained_agents(self) -> dict[str, Path]:
        return {step.subject: folder for step, folder in self._ready.items() if step.kind != "demonstrate"}

    def result(self, step: Step, job: Job) -> Path:
        return self._ready[step] if step in self._ready else super().result(step, job)


def run_dvc_stage(workspace: Workspace, profile: str, name: str, progress: Progress) -> Summary | None:
    """The last stage returns the run's summary."""
    config = plan_run(workspace.root, profile, ()).config
    dvc_plan.require_current(workspace, config, profile)
    outputs = _outputs(workspace.root, config)
    if name not in (*outputs, "check", "report"):
        raise dvc_plan.stale(f"they have no step {name}", profile)
    ready = {step: folder for stage, (step, folder) in outputs.items() if stage != name and folder.is_dir()}
    runner = DvcRunner(workspace, progress, ready)
    if name == "report":
        return _report(runner, config, profile)
    with Pipeline(workspace, config, progress) as pipeline:
        preflight(pipeline)
        _compute(Chain(pipeline, runner), *outputs.get(name, (Step("check"), workspace.root / dvc_plan.CHECKS)))
    runner.deliver()
    return None


def _outputs(root: Path, config: Config) -> dict[str, tuple[Step, Path]]:
    outputs = {
        f"demonstrations-{slug(env)}": (Step("demonstrate", env), root / demonstrations_output(env).parent)
        for env in config.demonstrated()
    }
    if config.model.name == POCKET:
        outputs[BASE] = (Step("build", BASE), root / agent_output(BASE))
    return outputs | {
        f"train-{slug(stage.name)}": (Step("train", stage.name), root / agent_output(stage.name))
        for stage in config.stages
    }


def _compute(chain: Chain, step: Step, output: Path) -> None:
    if step.kind == "demonstrate":
        result = chain.demonstrations(step.subject)
        output.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(result / DEMONSTRATIONS, output / DEMONSTRATIONS)
        write_json(output / OWN_FILES, OwnFilesRecord(files=read_own_files(result)))
        return
    # Before every model, since a stage's own settings can bring in a bank that DVC's check stage does not follow.
    require_passed(chain.checks())
    for warning in judge_warnings(chain.pipeline) if step.kind == "train" else ():
        chain.pipeline.progress.say(warning)
    steps: dict[Step, Callable[[], Path]] = {Step("check"): chain.checks, Step("build", BASE): chain.base}
    steps |= {Step("train", stage.name): partial(chain.stage, n) for n, stage in enumerate(chain.config.stages)}
    copy_folder(steps[step](), output)


def _report(runner: DvcRunner, config: Config, profile: str) -> Summary:
    # Every stage is a new process, and only this one needs MLflow.
    from ratchet.tasks.graph.run import started_run

    # The outputs are under DVC already.
    config = config.model_copy(update={"publish": config.publish.model_copy(update={"enabled": False})})
    if DVC_EXP_BASELINE_REV in os.environ:
        # An experiment is made to be thrown away, and a champion may be serving.
        config = config.model_copy(update={"registry": config.registry.model_copy(update={"enabled": False})})
    with started_run(runner, Plan(config, {}), profile, None) as run:
        run.prepare()
        for number in range(len(config.stages)):
            run.train(number)
        summary = run.conclude()
    output = runner.workspace.root / dvc_plan.REPORT
    scores = summary.model_dump(include=set(METRIC_TITLES), exclude_none=True)
    scores |= {"probes": {probe.name: probe.values[-1] for probe in summary.probes}} if summary.probes else {}
    write_json(
        output / dvc_plan.SCORES, scores | {"success": dict(zip(summary.envs, summary.success[-1], strict=True))}
    )
    for file in (run.folder.report, run.folder.metrics):
        shutil.copyfile(file, output / file.name)
    write_tables(output, summary, {stage.name: read_history(run.folder.path / stage.name) for stage in config.stages})
    read = own_files_within(run.folder.path)
    write_json(output / OWN_FILES, OwnFilesRecord(files={name: max(read[name]) for name in sorted(read)}))
    if new := dvc_plan.follow_loaded_files(runner.workspace, config, profile):
        runner.progress.say(
            f"{dvc_plan.PIPELINE_FILE} now also follows {', '.join(new[:8])}, which the environments read. "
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
    pd.DataFrame(by_stage).fillna({"forgetting": 0}).to_csv(output / dvc_plan.RETENTION, index=False)
    by_step = [
        {"stage": for_spreadsheet(stage)}
        | {name: metrics.get(name, 0) for name in ("success", "trigger_rate", "lambda")}
        for stage, history in histories.items()
        for metrics in history
    ]
    pd.DataFrame(by_step).to_csv(output / dvc_plan.CURVES, index_label="step")
