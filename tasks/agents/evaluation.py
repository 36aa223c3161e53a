"""Evaluates one agent outside any run: a stored one, a plain model, or a model behind an endpoint."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.common.progress import Progress
from ratchet.config.layers import Layer, assign, flatten, overlay
from ratchet.config.loading import as_layer, explaining, load_layer, resolve
from ratchet.config.model import POCKET
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.envs.registry import environment_class
from ratchet.llm.player import endpoint_agent
from ratchet.llm.settings import LlmSettings
from ratchet.results.branching import CONDITIONS
from ratchet.results.lookup import run_suggestion
from ratchet.results.outcomes import write_outcomes
from ratchet.results.report import render_report
from ratchet.results.report_episodes import choose_episodes
from ratchet.results.run_folder import RunFolder, default_name, open_run
from ratchet.results.summary import EVALUATED, Summary
from ratchet.skills.agent_skills import slug
from ratchet.storage.files import write_json, write_text
from ratchet.storage.store import identity
from ratchet.tasks.agents.lookup import find_agent
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.checks.preflight import check_before_start, check_evaluable
from ratchet.tasks.runtime.identities import env_inputs
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.rollout import PromptedPolicy

_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Measured:
    folder: RunFolder
    summary: Summary
    recorded: dict[str, float]
    """The agent's own success, in each environment whose data and settings are as they were then."""


def playing_config(root: Path, layer: Layer, model: str, envs: Sequence[str]) -> Config:
    """Make the configuration of an agent that only plays `envs`. Whatever concerns training is left out."""
    own = {env: values | {"demonstrations": None} for env, values in layer.get("envs", {}).items() if env in envs}
    kept = {key: layer[key] for key in layer.keys() & {*CONDITIONS, "model", "engines"}} | {"envs": own}
    stages = {"stages": [{"env": envs[0], "name": EVALUATED}], "probes": list(envs)}
    return resolve(overlay(kept, {"model": {"name": model, "lora": None}} | stages), root)


def measure(
    workspace: Workspace,
    source: str,
    envs: Sequence[str] = (),
    endpoint: LlmSettings | None = None,
    profile: str = "laptop",
    assignments: Sequence[str] = (),
    name: str | None = None,
    progress: Progress | None = None,
) -> Measured:
    """The agent always plays afresh, since a score that is only looked up has not been reproduced."""
    if any(key.startswith(("model.name", "model.lora")) for key in flatten(reduce(assign, assignments, Layer()))):
        raise RatchetError("The agent is the command's argument, so --set cannot give model.name or model.lora.")
    stored = find_agent(source, workspace)
    snapshot = stored.snapshot if stored else Snapshot(source if endpoint else _plain_model(source, workspace))
    own = _as_recorded(stored) if stored else {}
    with explaining(workspace.root, profile, assignments):
        under = overlay(own, {"model": {"sampler_width": _REQUESTS_AT_ONCE}}) if endpoint else own
        layer = load_layer(workspace.root, profile, assignments, over_params=under)
        # Resolved whole first, so that a mistyped key is refused even where it would be left out.
        listed = resolve(load_layer(workspace.root, profile, assignments), workspace.root).columns
        for env in (env for env in envs if env not in layer.get("envs", {})):
            environment_class(env)
        config = playing_config(workspace.root, layer, snapshot.model, envs or (stored.envs if stored else listed))
    check_before_start(workspace, config)
    with Runtime(workspace, config, progress) as runtime:
        check_evaluable(runtime)
        player = _players(runtime, snapshot, endpoint)
        who = identity(endpoint) if endpoint else snapshot.identity(runtime)
        whole: Layer = {key: identity(config)[key] for key in CONDITIONS} | {
            "inputs": env_inputs(runtime),
            EVALUATED: who,
        }
        name = default_name(workspace, f"eval-{slug(source)[:60]}", whole) if name is None else name
        with open_run(workspace, name, whole, as_layer(config, workspace.root)) as folder:
            row = {}
            for env in config.columns:
                with player(env) as agent:
                    row[env] = runtime.measure(agent, snapshot.read_bank(), env, source)
            origins, matrix = {env: own["origin"] for env, own in whole["inputs"].items()}, [list(row.values())]
            summary = Summary.of(folder.name, config, origins, matrix).model_copy(update={"model": source})
            folder.withdraw_conclusion()
            write_outcomes(folder.path / EVALUATED, row)
            runtime.own_files.write(folder.path / EVALUATED, config.columns)
            write_json(folder.metrics, summary)
            write_text(folder.report, render_report(summary, {}, viewer=choose_episodes(summary, matrix, {})))
    return Measured(folder, summary, _recorded(stored, workspace.root, whole) if stored else {})


def _players(
    runtime: Runtime, snapshot: Snapshot, endpoint: LlmSettings | None
) -> Callable[[str], AbstractContextManager[PromptedPolicy]]:
    """Return what opens the agent for an environment. A server knows each model of a routed agent by its stage."""
    if not endpoint:
        runtime.engines.check()
        return lambda env: runtime.player(snapshot.model_for(env), env)
    config, routes = runtime.config, snapshot.routes

    @cache
    def served(name: str) -> PromptedPolicy:
        return endpoint_agent(endpoint.model_copy(update={"model": name}), config.prompt, config.model.sampler_width)

    # All are made now, so that settings which an endpoint cannot follow are refused before the run has a folder.
    agents = {env: served(routes.stage_for(env) if routes else endpoint.model) for env in config.columns}
    return lambda env: nullcontext(agents[env])


def _plain_model(source: str, workspace: Workspace) -> str:
    if source == POCKET:
        raise RatchetError("Each run builds its own pocket model. Name one as RUN/base.")
    from ratchet.models.loading.inspection import model_identity

    model = str(Path(source).resolve()) if Path(source).is_dir() else source
    try:
        model_identity(model, "The agent")
    except RatchetError as error:
        raise RatchetError(f"{error}{run_suggestion(source, workspace.root)}") from error
    return model


def _as_recorded(agent: StoredAgent) -> Layer:
    """Return the agent's settings with the data that it was scored on, since `auto` may mean other data by now."""
    origins = {env: {"data": score.origin} for env, score in agent.record.scores.items() if score.origin != "custom"}
    return dict(overlay(agent.playing_settings(), {"envs": origins}))


def _recorded(agent: StoredAgent, root: Path, now: Layer) -> dict[str, float]:
    if not (envs := [env for env in now["envs"] if env in agent.record.scores]):
        return {}
    then = identity(playing_config(root, _as_recorded(agent), agent.snapshot.model, envs))
    if any(then[key] != now[key] for key in CONDITIONS if key != "envs"):
        return {}
    scores = agent.record.scores
    alike = (
        env for env in envs if (then["envs"][env], scores[env].data) == (now["envs"][env], now["inputs"][env]["data"])
    )
    return {env: scores[env].success for env in alike}
