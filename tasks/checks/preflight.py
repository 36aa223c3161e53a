"""Finds what would stop a run, before any time is spent on it."""

from typing import TYPE_CHECKING

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.config.schema import Config, StageSettings, envs_of
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Split
from ratchet.envs.registry import environment_class
from ratchet.llm.settings import LlmSettings
from ratchet.methods.skills.growing import AuditedSettings
from ratchet.methods.supervision.tsrl import TsrlSettings
from ratchet.tasks.checks.skill_checks import check_skills_fit

if TYPE_CHECKING:
    from ratchet.tasks.graph.steps import Pipeline


def check_before_start(workspace: Workspace, config: Config) -> None:
    """The checks that take no time and write nothing."""
    for axis in (axis for stage in config.stages for _, axis in stage.method):
        for endpoint in (part for _, part in axis if isinstance(part, LlmSettings)):
            endpoint.headers()
    for probe in config.ability_probes:
        probe.check()
    for anchor in filter(None, (stage.method.anchor for stage in config.stages)):
        anchor.read_prompts()
    for name, settings in config.envs.items():
        try:
            environment_class(name).check_installed(settings)
            workspace.data(name, settings)
        except RatchetError as error:
            if name in config.columns:
                raise
            advice = f"Only the pocket base uses {name}: `--set model.pocket.episodes.{name}=0` leaves it out."
            raise RatchetError(f"{error} {advice}") from error


def preflight(pipeline: "Pipeline") -> None:
    config = pipeline.config
    check_before_start(pipeline.workspace, config)
    pipeline.engines.check()
    pipeline.check_model()
    check_evaluable(pipeline)
    needs: list[tuple[str, Split]] = [
        *((name, "train") for name in (*envs_of(config.stages), *config.base_envs)),
        *((name, "validation") for name in envs_of(filter(_plays_validation_tasks, config.stages))),
    ]
    for name, split in needs:
        _require_tasks(pipeline, name, split)
    check_skills_fit(pipeline.workspace, config, pipeline.env)
    for stage in config.stages:
        if isinstance(tsrl := stage.method.supervision, TsrlSettings) and tsrl.source == "solver":
            for name in stage.envs:
                if (env := pipeline.env(name)).expert(env.tasks("train")[0]) is None:
                    raise RatchetError(
                        f"{name} has no expert, so TSRL's source cannot be solver. Use cached or teacher."
                    )


def check_evaluable(pipeline: "Pipeline") -> None:
    for name in pipeline.config.used_envs:
        try:
            pipeline.env(name).check_reachable()
        except EnvironmentFaultError as error:
            raise RatchetError(f"{name} cannot start. {error}") from error
    for name in pipeline.config.columns:
        _require_tasks(pipeline, name, pipeline.evaluation_split(name))


def _require_tasks(pipeline: "Pipeline", name: str, split: Split) -> None:
    if not pipeline.env(name).all_tasks(split):
        raise RatchetError(f"{name} has no {split} tasks with these settings and this data, and the run needs some.")


def _plays_validation_tasks(stage: StageSettings) -> bool:
    return bool(stage.train.validate_every) or isinstance(stage.method.skills, AuditedSettings)
