"""The nodes that only ask a model: evaluations, the samples that the base writes, and the probes."""

from dataclasses import dataclass, replace
from pathlib import Path

from ratchet.envs.base import Split
from ratchet.methods.anchor import AnchorSettings
from ratchet.probes.base import ProbeContext
from ratchet.probes.readings import write_readings
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.storage.files import content_digest, read_model, write_json
from ratchet.storage.store import identity, library_versions, result_key
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.graph.node import Inputs, Node, SideJob
from ratchet.tasks.runtime import identities
from ratchet.tasks.runtime.identities import TRAINING_ONLY, env_identity
from ratchet.training.base_samples import generate_base_samples, load_samples, save_samples, save_top_tokens
from ratchet.training.evaluation import Evaluation, evaluation_size

EVALUATION = "evaluation.json"


@dataclass(frozen=True, eq=False)
class Evaluate(Node):
    """Measures an agent on one environment's held-out tasks, which by default are those of `evaluation.split`."""

    verb = "evaluate"

    agent: Node | Snapshot
    row: str
    env: str
    split: Split | None = None

    @classmethod
    def of(cls, agent: Node | Snapshot, row: str, env: str, split: Split | None = None) -> "Evaluate":
        return (Validate if split == "validation" else Evaluate)(f"{row} on {env}", agent, row, env, split)

    def key(self, inputs: Inputs) -> str:
        runtime, snapshot = inputs.runtime, inputs.snapshot(self.agent)
        depends_on = [
            identities.sampling(runtime),
            self.split or runtime.evaluation_split(self.env),
            runtime.config.evaluation.temperature,
            snapshot.identity_in(runtime, self.env),
            env_identity(runtime, self.env, without=TRAINING_ONLY),
            identities.batching(runtime, self.env),
            identities.bank_embedder(runtime, snapshot.read_bank(), self.env),
        ]
        return result_key("evaluation", depends_on)

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, snapshot = inputs.runtime, inputs.snapshot(self.agent)
        with runtime.player(snapshot.model_for(self.env), self.env) as agent:
            evaluation = runtime.measure(agent, snapshot.read_bank(), self.env, self.row, self.split)
        write_json(folder / EVALUATION, evaluation)
        runtime.own_files.write(folder, [self.env])

    def side_job(self, inputs: Inputs) -> SideJob:
        runtime = inputs.runtime
        episodes = evaluation_size(runtime.env(self.env), self.split or runtime.evaluation_split(self.env))
        return SideJob(replace(self, agent=inputs.snapshot(self.agent)), self.env, episodes, needs_model=True)

    def read(self, inputs: Inputs) -> Evaluation:
        return read_model(inputs.folder(self) / EVALUATION, Evaluation)


class Validate(Evaluate):
    verb = "validate"


@dataclass(frozen=True, eq=False)
class SampleForAnchor(Node):
    """Has the base write the text that protects it. The run's seed plays no part, so runs on one base share it."""

    verb = "sample"

    base: Node | Snapshot
    anchor: AnchorSettings

    def key(self, inputs: Inputs) -> str:
        anchor = self.anchor
        return result_key("base-samples", [_weights(inputs, self.base), self._prompts(), anchor.tokens, anchor.top_k])

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, base, anchor, prompts = inputs.runtime, inputs.snapshot(self.base), self.anchor, self._prompts()
        with (
            runtime.progress.activity("Sampling the base for the anchor", 2 * len(prompts)) as activity,
            runtime.engines.frozen(base.model) as model,
        ):
            samples = generate_base_samples(model, prompts, anchor.tokens, "protect", activity.advance)
            top_tokens = []
            for first in range(0, len(samples), model.width):
                batch = samples[first : first + model.width]
                top_tokens += model.top_tokens([sample.row() for sample in batch], anchor.top_k)
                activity.advance(len(batch))
        save_samples(folder, samples)
        save_top_tokens(folder, top_tokens)

    def _prompts(self) -> list[str | None]:
        return [*self.anchor.read_prompts(), *[None] * self.anchor.samples]


@dataclass(frozen=True, eq=False)
class SampleForProbe(Node):
    """Has the base write other text, on which a probe measures what later agents have lost."""

    verb = "sample"

    base: Node | Snapshot
    probe: OwnTextProbeSettings

    def key(self, inputs: Inputs) -> str:
        return result_key("held-out-samples", [_weights(inputs, self.base), self.probe.samples, self.probe.tokens])

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, base, probe = inputs.runtime, inputs.snapshot(self.base), self.probe
        with (
            runtime.progress.activity("Sampling the base for a probe", probe.samples) as activity,
            runtime.engines.frozen(base.model) as model,
        ):
            samples = generate_base_samples(model, [None] * probe.samples, probe.tokens, "measure", activity.advance)
        save_samples(folder, samples)


@dataclass(frozen=True, eq=False)
class Probe(Node):
    """Gives an agent the probes of general ability. They leave out whatever the `protecting` samples hold."""

    verb = "probe"

    agent: Node | Snapshot
    held_out: tuple[SampleForProbe, ...]
    protecting: tuple[SampleForAnchor, ...]

    def key(self, inputs: Inputs) -> str:
        probes = inputs.runtime.config.ability_probes
        depends_on = [
            _weights(inputs, self.agent),
            [(probe.title, identity(probe)) for probe in probes],
            # A GPU may not write the same samples twice, and two readings compare only on the same ones.
            [content_digest(inputs.folder(node)) for node in self.held_out],
            list(dict.fromkeys(node.key(inputs) for node in self.protecting)),
            library_versions(("lm_eval",)) if any(probe.kind == "lm_eval" for probe in probes) else None,
        ]
        return result_key("probes", depends_on)

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, agent, probes = inputs.runtime, inputs.snapshot(self.agent), inputs.runtime.config.ability_probes
        protected = [sample for at in dict.fromkeys(map(inputs.folder, self.protecting)) for sample in load_samples(at)]
        samples = {node.probe.title: load_samples(inputs.folder(node)) for node in self.held_out}
        readings = {}
        with (
            runtime.progress.activity(f"Probing {self.subject}", len(probes)) as activity,
            runtime.engines.frozen(agent.model) as model,
        ):
            for probe in probes:
                readings[probe.title] = probe.take(ProbeContext(model, samples.get(probe.title, ()), protected))
                activity.advance()
        write_readings(folder, readings)


def _weights(inputs: Inputs, agent: Node | Snapshot) -> object:
    return [inputs.runtime.model_identity(inputs.snapshot(agent).model), identities.arithmetic(inputs.runtime)]
