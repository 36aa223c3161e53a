"""Makes the gauges of a stage's watch: earlier environments' validation tasks, and the probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import cast

from ratchet.common.seeds import shuffled
from ratchet.config.schema import Config
from ratchet.probes.base import ProbeContext, ProbeSettings
from ratchet.results.falls import task_scores
from ratchet.storage.store import fingerprint, identity
from ratchet.tasks.runtime.identities import TRAINING_ONLY, env_identity
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.base_samples import BaseSample
from ratchet.training.evaluation import evaluate
from ratchet.training.ports import FrozenModel
from ratchet.training.stage import Stage
from ratchet.training.watch import Gauge, WatchSettings


@dataclass(frozen=True)
class ProbeTexts:
    """What the base model wrote: for each probe of its own text, and for the anchor."""

    held_out: Mapping[str, Sequence[BaseSample]] = field(default_factory=dict)
    protecting: Sequence[BaseSample] = ()


def watched_probes(config: Config) -> list[ProbeSettings]:
    """lm-eval needs a whole model of its own, so its probes are taken only between stages."""
    return [probe for probe in config.ability_probes if probe.kind != "lm_eval"]


def gauges_of(runtime: Runtime, stage: Stage, watch: WatchSettings, texts: ProbeTexts) -> list[Gauge]:
    envs = [earlier for earlier in stage.earlier.values() if earlier.env.tasks("validation")]
    return [
        *(_env_gauge(runtime, stage, earlier, watch) for earlier in envs),
        *(_probe_gauge(stage, probe, texts) for probe in watched_probes(runtime.config)),
    ]


def _env_gauge(runtime: Runtime, stage: Stage, earlier: Stage, watch: WatchSettings) -> Gauge:
    config, name = runtime.config, earlier.env_name
    tasks = shuffled(earlier.env.tasks("validation"), "watch")[: watch.tasks]
    agent, temperature = replace(stage.agent, score=stage.learner.score), config.evaluation.temperature

    def read() -> dict[str, float]:
        def note(doing: str) -> None:
            stage.note(f"validating {name}, {doing}")

        result = evaluate(
            agent, earlier.env, "validation", temperature, config.seed, earlier.skills_for, note=note, only=tasks
        )
        return task_scores(result.outcomes)

    env = env_identity(runtime, name, without=TRAINING_ONLY)
    conditions = fingerprint([env, watch.tasks, temperature, identity(config.prompt)])
    return Gauge(name, "success", conditions, read, lambda level: watch.tolerance)


def _probe_gauge(stage: Stage, probe: ProbeSettings, texts: ProbeTexts) -> Gauge:
    held_out = texts.held_out.get(probe.title, ())
    context = ProbeContext(cast(FrozenModel, _ModelInTraining(stage)), held_out, texts.protecting)

    def read() -> dict[str, float]:
        stage.note(f"taking the probe {probe.title}")
        stage.agent.sampler.reset()
        items = probe.take(context).items
        # Divided by the mean count, the items' mean is the probe's value, in which each token counts the same.
        mean_count = fmean(count for _, count in items.values())
        return {item: total / mean_count for item, (total, _) in items.items()}

    conditions = fingerprint([identity(probe), held_out, [sample.prompt for sample in texts.protecting]])
    return Gauge(f"probe:{probe.title}", probe.measure, conditions, read, probe.allowed_change)


class _ModelInTraining:
    """The part of a frozen model that the watched probes use."""

    def __init__(self, stage: Stage) -> None:
        sampler = stage.agent.sampler
        self.codec, self.score = stage.agent.codec, stage.learner.score
        self.width, self.sample, self.reset = sampler.width, sampler.sample, sampler.reset
