"""Decides whether a stage's agent becomes the champion, and records the verdict in the registry."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext

from mlflow.entities.model_registry import ModelVersion

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.schema import Config, envs_of
from ratchet.envs.base import EnvSettings
from ratchet.results.promotion import Verdict, promotion_verdict
from ratchet.storage.store import fingerprint, identity
from ratchet.tasks.graph.run import Run
from ratchet.tasks.observers.bars import Bars, noting
from ratchet.tasks.observers.entrants import Champion, Entrant, RunAgent
from ratchet.tasks.observers.examination import Examination
from ratchet.tasks.tracking.registry import SUCCESS_TAG, WAS_CHAMPION_TAG, WITHDRAWN_TAG, Registry, was_champion

_JUDGED_TAG, _LOST_TAG = "tolerance", "has_lost"


def decide_promotion(
    run: Run, registry: Registry, version: ModelVersion, number: int, ancestors: Sequence[ModelVersion] = ()
) -> Verdict:
    """`version` is the agent after stage `number`, and `ancestors` are those of the stages before.

    A verdict stands until a tolerance or a probe is changed.
    """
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
        if not is_champion and (rollback := version.tags.get(WITHDRAWN_TAG)):
            return Verdict(False, f"It was withdrawn. {rollback}")
        if is_champion or version.tags.get(_JUDGED_TAG) == tolerance:
            is_promoted, has_lost = (version.tags.get(tag) == "true" for tag in ("promoted", _LOST_TAG))
            return Verdict(is_promoted, version.description or "", has_lost)
        if refusal := _of_withdrawn_descent(registry, ancestors):
            registry.decide(version, refusal, champion)
            return refusal
        try:
            verdict, tags = _compare(run, registry, champion, version, number)
            verdict = verdict.unless_lost(run.lost_abilities(number + 1))
            tags |= {_JUDGED_TAG: tolerance, _LOST_TAG: str(verdict.has_fallen).lower()}
        except OutageError:
            raise
        except RatchetError as error:
            # The stage's work is good whatever is wrong with the champion, and the next run tries again.
            verdict, tags = Verdict(False, f"It could not be compared. {error}"), {}
        # The verdict may overwrite `promoted`, and a champion that was named by hand never had it.
        for holder in filter(None, [champion, version if was_champion(version) else None]):
            registry.tag(holder, {WAS_CHAMPION_TAG: "true"})
        if registry.decide(version, verdict, champion):
            registry.tag(version, tags)
            return verdict


def _of_withdrawn_descent(registry: Registry, ancestors: Sequence[ModelVersion]) -> Verdict | None:
    """The tags are read afresh, since a rollback may have come while the stage was trained."""
    numbers = {str(one.version) for one in ancestors}
    for one in registry.versions() if numbers else ():
        if str(one.version) in numbers and (rollback := one.tags.get(WITHDRAWN_TAG)):
            return Verdict(False, f"It was trained from version {one.version}, which was withdrawn. {rollback}")
    return None


def expect_validation(run: Run, number: int, row: int) -> None:
    """Announce the evaluations of a row that the promotion after stage `number` is likely to ask for."""
    if run.config.registry.enabled and run.config.stages[number].name not in run.continuation.kept:
        envs = (env for env in envs_of(run.config.stages[: number + 1]) if run.runtime.env(env).all_tasks("validation"))
        run.results.expect(run.graph.evaluation(row, env, "validation") for env in envs)


def _terms(config: Config) -> str:
    probes = [*config.untrained_envs, *((identity(probe), probe.tolerance) for probe in config.ability_probes)]
    return f"{config.registry.tolerance} {fingerprint(probes)[:12] if probes else ''}".strip()


def _compare(
    run: Run, registry: Registry, champion: ModelVersion | None, version: ModelVersion, number: int
) -> tuple[Verdict, dict[str, str]]:
    """Return the verdict on `version`, and the tags that record its scores."""
    config, graph, root = run.config, run.graph, run.runtime.workspace.root
    stage, notes = config.stages[number], list[str]()
    candidate = RunAgent(stage.name, graph.stages[number], config)
    present = [Champion(registry, champion, root)] if champion else []
    rival: Entrant = present[0] if present else RunAgent(graph.rows[number], graph.agents[number], config)
    others = {str(one.version) for one in (version, champion) if one}
    former = [one for one in reversed(registry.versions()) if was_champion(one) and str(one.version) not in others]
    # The champion's environments count as earlier ones, or a first stage could displace a whole chain.
    required = envs_of([*(rival.config.stages if champion else ()), *config.stages[: number + 1]])
    champions = [*present, *(Champion(registry, one, root) for one in former)]
    judged_on, settings = _environments(champions, config, notes)
    with ExitStack() as opened:
        exam = Examination(run, rival.config.envs | settings, opened)
        bars, success = Bars(exam, candidate, notes), {}
        for env in dict.fromkeys([*required, *judged_on]):
            holders: list[Entrant] = [one for one in judged_on.get(env, ()) if one is not rival]
            with nullcontext() if env in required else noting(notes, f"{env} is left out."):
                # The rival plays here, where a failure refuses the promotion and does not merely lower the bar.
                success[env] = exam.evaluation(rival, env).success, exam.evaluation(candidate, env).success
                # A new environment must beat the rival anyway, so only a former champion can set a higher bar there.
                bars.add_env(env, holders if env in stage.envs else [rival, *holders])
        for env in config.untrained_envs:
            if env not in success and run.runtime.env(env).all_tasks("validation"):
                bars.add_env(env, champions)
        for probe in exam.probes:
            bars.add_probe(probe, run.readings[0][probe.title], run.readings[number + 1][probe.title], champions)
        verdict = promotion_verdict({env: success[env] for env in stage.envs}, rival.title, bars.standings(), notes)
        return verdict, bars.score_tags() | {SUCCESS_TAG: json.dumps({env: now for env, (_, now) in success.items()})}


def _environments(
    champions: Sequence[Champion], config: Config, notes: list[str]
) -> tuple[dict[str, list[Champion]], dict[str, EnvSettings]]:
    """Find the champions that were judged on each environment, and the settings of those that the run lacks."""
    judged_on, settings = defaultdict(list), dict(config.envs)
    for champion in champions:
        with noting(notes, f"The settings of {champion.title} cannot be read."):
            for env in champion.envs:
                judged_on[env].append(champion)
            if champion.envs - settings.keys():
                settings = champion.config.envs | settings
    notes += [f"{env} is left out, since no champion gives its settings." for env in judged_on if env not in settings]
    return {env: some for env, some in judged_on.items() if env in settings}, settings
