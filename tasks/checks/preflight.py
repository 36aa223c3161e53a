"""Finds what would stop a run, before any time is spent on it."""

from itertools import product

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.config.model import POCKET
from ratchet.config.schema import Config, StageSettings, envs_of
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Split
from ratchet.envs.registry import environment_class
from ratchet.llm.settings import LlmSettings
from ratchet.tasks.checks.skill_checks import check_skills_fit
from ratchet.tasks.runtime.runtime import Runtime


def check_before_start(workspace: Workspace, config: Config) -> None:
    """Make the checks that take no time and write nothing."""
    for kind in (kind for stage in config.stages for kind in stage.method.kinds):
        for endpoint in (part for _, part in kind if isinstance(part, LlmSettings)):
            endpoint.headers()
    for probe in config.ability_probes:
        probe.check()
    for anchor in filter(None, (stage.method.needs.anchor for stage in config.stages)):
        anchor.read_prompts()
    for name, settings in config.envs.items():
        try:
            environment_class(name, settings.use).check_installed(settings)
            workspace.data(name, settings)
        except RatchetError as error:
            if name in config.columns:
                raise
            advice = f"Only the pocket base uses {name}: `--set model.pocket.episodes.{name}=0` leaves it out."
            raise RatchetError(f"{error} {advice}") from error


def preflight(runtime: Runtime) -> None:
    config = runtime.config
    check_before_start(runtime.workspace, config)
    runtime.engines.check()
    check_models(runtime)
    check_evaluable(runtime)
    needs: list[tuple[str, Split]] = [
        *((name, "train") for name in (*envs_of(config.stages), *config.base_envs)),
        *((name, "validation") for name in envs_of(filter(_plays_validation_tasks, config.stages))),
    ]
    for name, split in needs:
        _require_tasks(runtime, name, split)
    check_skills_fit(runtime.workspace, config, runtime.env)
    for stage in config.stages:
        for name, kind in product(stage.envs, stage.method.kinds):
            kind.check_environment(name, runtime.env(name))


def check_models(runtime: Runtime) -> None:
    """Refuse a policy or an embedder that cannot be found, and LoRA targets that the policy lacks."""
    from ratchet.models.loading.inspection import check_lora_targets

    if (model := runtime.config.model).name != POCKET:
        runtime.model_identity(model.name)
    check_lora_targets(model)
    for bank in filter(None, (stage.method.bank for stage in runtime.config.stages)):
        runtime.embedder_identity(bank.retrieval.embedder)


def check_evaluable(runtime: Runtime) -> None:
    for name in runtime.config.used_envs:
        try:
            runtime.env(name).check_reachable()
        except EnvironmentFaultError as error:
            raise RatchetError(f"{name} cannot start. {error}") from error
    for name in runtime.config.columns:
        _require_tasks(runtime, name, runtime.evaluation_split(name))


def _require_tasks(runtime: Runtime, name: str, split: Split) -> None:
    if not runtime.env(name).all_tasks(split):
        raise RatchetError(f"{name} has no {split} tasks with these settings and this data, and the run needs some.")


def _plays_validation_tasks(stage: StageSettings) -> bool:
    return bool(stage.train.validate_every) or stage.method.needs.validation_tasks
