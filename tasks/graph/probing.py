"""The steps that ask a frozen model: the base writes its samples, and an agent takes the probes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ratchet.methods.retention.anchor import AnchorSettings
from ratchet.probes.base import Examination
from ratchet.probes.readings import write_readings
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.storage.files import content_digest
from ratchet.storage.store import identity, library_versions
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.graph.steps import Deferred, Job, Pipeline
from ratchet.training.base_samples import load_samples, save_samples, save_top_tokens, write_samples


def protecting_samples_job(pipeline: Pipeline, base: Snapshot, anchor: AnchorSettings) -> Job:
    """The run's seed plays no part, so all runs on one base share the result."""
    prompts = [*anchor.read_prompts(), *[None] * anchor.samples]

    def build(folder: Path) -> None:
        with (
            pipeline.progress.activity("Sampling the base for the guard", 2 * len(prompts)) as activity,
            pipeline.engines.frozen(base.model) as model,
        ):
            samples = write_samples(model, prompts, anchor.tokens, "protect", activity.advance)
            top_tokens = []
            for first in range(0, len(samples), model.width):
                batch = samples[first : first + model.width]
                top_tokens += model.top_tokens([sample.row() for sample in batch], anchor.top_k)
                activity.advance(len(batch))
        save_samples(folder, samples)
        save_top_tokens(folder, top_tokens)

    inputs = [_identity(pipeline, base), prompts, anchor.tokens, anchor.top_k]
    return pipeline.job("base-samples", inputs, build)


def held_out_samples_job(pipeline: Pipeline, base: Snapshot, probe: OwnTextProbeSettings) -> Job:
    def build(folder: Path) -> None:
        with (
            pipeline.progress.activity("Sampling the base for a probe", probe.samples) as activity,
            pipeline.engines.frozen(base.model) as model,
        ):
            samples = write_samples(model, [None] * probe.samples, probe.tokens, "measure", activity.advance)
        save_samples(folder, samples)

    return pipeline.job("held-out-samples", [_identity(pipeline, base), probe.samples, probe.tokens], build)


def probes_job(
    pipeline: Pipeline, agent: Snapshot, title: str, held_out: Mapping[str, Path], protecting: Sequence[Deferred]
) -> Job:
    """`held_out` has the samples of each probe that needs some, and `protecting` all that the guard trains on."""
    probes = pipeline.config.ability_probes

    def build(folder: Path) -> None:
        protected = [sample for one in protecting for sample in load_samples(one.result())]
        samples = {name: load_samples(folder) for name, folder in held_out.items()}
        readings = {}
        with (
            pipeline.progress.activity(f"Probing {title}", len(probes)) as activity,
            pipeline.engines.frozen(agent.model) as model,
        ):
            for probe in probes:
                readings[probe.title] = probe.take(Examination(model, samples.get(probe.title, ()), protected))
                activity.advance()
        write_readings(folder, readings)

    inputs = [
        _identity(pipeline, agent),
        [(probe.title, identity(probe)) for probe in probes],
        # A GPU may not write the same samples twice, and two readings compare only on the same ones.
        [content_digest(folder) for folder in held_out.values()],
        [one.key for one in protecting],
        library_versions(("lm_eval",)) if any(probe.kind == "lm_eval" for probe in probes) else None,
    ]
    return pipeline.job("probes", inputs, build)


def _identity(pipeline: Pipeline, snapshot: Snapshot) -> object:
    return [pipeline.snapshot_identity(Snapshot(snapshot.model)), pipeline.arithmetic()]
