"""Finds the agent that a user means by a name."""

import re
from typing import TYPE_CHECKING

from ratchet.common.errors import RatchetError
from ratchet.config.workspace import Workspace
from ratchet.results.dvc_outputs import AgentOutput
from ratchet.results.lookup import locate, locate_run, run_suggestion
from ratchet.results.outcomes import EPISODES
from ratchet.results.run_folder import AGENT_FILE
from ratchet.tasks.agents.stored_agent import StoredAgent

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from ratchet.tasks.tracking.registry import Registry

_REGISTERED = re.compile(r"models:/(?P<name>[\w.-]+)((?P<alias>@[\w-]+)|/(?P<number>\d+))", re.ASCII)


def find_agent(source: str, workspace: Workspace) -> StoredAgent | None:
    """Return None where the source can only be a plain model."""
    if source.startswith("models:"):
        registry, version = _registered(source, workspace)
        return StoredAgent.of(registry.download(version))
    folder, found = locate(source, workspace.root), locate_run(source, workspace.root)
    # A row that a run took from DVC's outputs has their record too, and the run has measured it since.
    if folder and (folder / AGENT_FILE).is_file() and not (found and (folder / EPISODES).is_file()):
        return StoredAgent.of(folder.resolve())
    if found:
        return StoredAgent.of_run(*found)
    output = AgentOutput.meant_by(folder) if folder else None
    return StoredAgent.of(output.folder.resolve()) if output else None


def require_agent(source: str, workspace: Workspace) -> StoredAgent:
    if agent := find_agent(source, workspace):
        return agent
    raise RatchetError(f"{source!r} is no run, export or registered model.{run_suggestion(source, workspace.root)}")


def pinned(source: str, workspace: Workspace) -> str:
    """Give the version that an alias stands for now, as models:/NAME/VERSION. Any other source stays as it is."""
    if not source.startswith("models:"):
        return source
    registry, version = _registered(source, workspace)
    return f"models:/{registry.name}/{version.version}"


def _registered(source: str, workspace: Workspace) -> tuple["Registry", "ModelVersion"]:
    if not (named := _REGISTERED.fullmatch(source)):
        raise RatchetError(f"Write {source!r} as models:/NAME@ALIAS or models:/NAME/VERSION.")
    # Only now, since MLflow takes seconds to import.
    from ratchet.tasks.tracking.registry import Registry
    from ratchet.tasks.tracking.tracker import Tracker, reaching_mlflow

    registry = Registry(Tracker(workspace).client, workspace, named["name"])
    with reaching_mlflow():
        return registry, registry.find(named["alias"] or named["number"])
