"""Finds what would stop a run, before any time is spent on it."""

from typing import TYPE_CHECKING

from ratchet.config.schema import Config
from ratchet.envs.base import Split
from ratchet.envs.registry import environment_class
from ratchet.errors import EnvironmentFaultError, RatchetError
from ratchet.workspace import Workspace

if TYPE_CHECKING:
    from ratchet.tasks.steps import Pipeline


def check_before_start(workspace: Workspace, config: Config) -> None:
    """The checks that take no time and write nothing."""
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
    pipeline.check_model()
    for name in config.used_envs:
        try:
            pipeline.env(name).check_reachable()
        except EnvironmentFaultError as error:
            raise RatchetError(f"{name} cannot start. {error}") from error
    needs: list[tuple[str, Split]] = [
        *((name, "train") for name in (*(stage.env for stage in config.stages), *config.base_envs)),
        *((name, pipeline.evaluation_split(name)) for name in config.columns),
        *((stage.env, "validation") for stage in config.stages if stage.train.validate_every),
    ]
    for name, split in needs:
        if not pipeline.env(name).all_tasks(split):
            raise RatchetError(
                f"{name} has no {split} tasks with these settings and this data, and the run needs some."
            )
