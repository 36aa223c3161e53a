"""Sets a stage's agent against the champion, on the same validation tasks with the same seeds."""

import json

from mlflow.entities.model_registry import ModelVersion

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.schema import Config, envs_of
from ratchet.results.promotion import Verdict, promotion_verdict
from ratchet.storage.store import fingerprint, identity
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.graph.measuring_nodes import Evaluate
from ratchet.tasks.graph.node import Node
from ratchet.tasks.graph.run import Run
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.registry import SUCCESS_TAG, Registry

_JUDGED_TAG = "tolerance"


def decide_promotion(run: Run, registry: Registry, version: ModelVersion, number: int) -> Verdict:
    """`version` is the agent after stage `number`. A verdict stands until a tolerance or a probe is changed."""
    tolerance = _terms(run.config)
    while True:
        champion = registry.champion()
        is_champion = champion is not None and champion.version == version.version
        if is_champion and (lost := run.lost_abilities(number + 1)):
            # The alias stays, since something may be serving it.
            reason = (
                f"It is still the champion from an earlier run, but it has lost general ability: {'; '.join(lost)}."
            )
            return Verdict(False, f"{reason} Train its successor under another registry.name.")
        if is_champion or version.tags.get(_JUDGED_TAG) == tolerance:
            return Verdict(version.tags.get("promoted") == "true", version.description or "")
        try:
            verdict, success = _compare(run, registry, champion, number)
            verdict = verdict.unless_lost(run.lost_abilities(number + 1))
            tags = {_JUDGED_TAG: tolerance, SUCCESS_TAG: json.dumps(success)}
        except OutageError:
            raise
        except RatchetError as error:
            # The stage's work is good whatever is wrong with the champion, and the next run tries again.
            verdict, tags = Verdict(False, f"It could not be compared. {error}"), {}
        if registry.decide(version, verdict, champion):
            registry.tag(version, tags)
            return verdict


def expect_validation(run: Run, number: int, row: int) -> None:
    """Announce the evaluations of a row that the promotion after stage `number` is likely to ask for."""
    if run.config.registry.enabled and run.config.stages[number].name not in run.continuation.kept:
        envs = (env for env in envs_of(run.config.stages[: number + 1]) if run.runtime.env(env).all_tasks("validation"))
        run.results.expect(run.graph.evaluation(row, env, "validation") for env in envs)


def _terms(config: Config) -> str:
    probes = [*config.untrained_envs, *((identity(probe), probe.tolerance) for probe in config.ability_probes)]
    return f"{config.registry.tolerance} {fingerprint(probes)[:12] if probes else ''}".strip()


def _compare(
    run: Run, registry: Registry, champion: ModelVersion | None, number: int
) -> tuple[Verdict, dict[str, float]]:
    config, stages = run.config, run.config.stages[: number + 1]
    rival, rival_name = run.graph.agents[number], run.graph.rows[number]
    theirs, their_stages = config, config.stages[:0]
    if champion:
        agent = StoredAgent.of(registry.download(champion))
        rival, rival_name = agent.snapshot, f"version {champion.version}"
        theirs = agent.config(run.runtime.workspace.root)
        their_stages = theirs.stages
    # The champion's environments count as earlier ones, or a first stage could displace a whole chain.
    envs = envs_of([*their_stages, *stages])
    ours = config.model_copy(update={"envs": theirs.envs | config.envs})
    # The rival keeps its own way of being prompted, and all else is the same for both.
    theirs = ours.model_copy(update={"prompt": theirs.prompt, "stages": theirs.stages})
    success = _validation_success(run, ours, run.graph.stages[number], envs, stages[-1].name)
    to_beat = _validation_success(run, theirs, rival, envs, rival_name)
    return promotion_verdict(stages[-1].envs, success, to_beat, rival_name, config.registry.tolerance), success


def _validation_success(
    run: Run, config: Config, agent: Node | Snapshot, envs: list[str], title: str
) -> dict[str, float]:
    with Runtime(run.runtime.workspace, config, run.runtime.progress, lender=run.runtime) as runtime:
        if lacking := [env for env in envs if not runtime.env(env).all_tasks("validation")]:
            raise RatchetError(f"{lacking[0]} has no validation tasks.")
        results = run.results.under(runtime)
        return {env: Evaluate.of(agent, title, env, "validation").read(results).success for env in envs}
