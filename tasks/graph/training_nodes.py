"""The nodes that make an agent: the pocket model's base, and each stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.loading import POCKET_METHOD
from ratchet.config.schema import Config, StageSettings, envs_of
from ratchet.methods.settings import NoneSettings
from ratchet.results.run_folder import MODEL
from ratchet.skills.seeding import shipped_skills
from ratchet.storage.files import content_digest
from ratchet.storage.store import identity, result_key
from ratchet.tasks.agents.freezing import routes_after
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.graph.data_nodes import Check, Demonstrate, demonstration_files, digests
from ratchet.tasks.graph.gauges import ProbeTexts, watched_probes
from ratchet.tasks.graph.measuring_nodes import SampleForAnchor, SampleForProbe
from ratchet.tasks.graph.node import DvcStage, Inputs, Node
from ratchet.tasks.graph.stage_training import StageTraining
from ratchet.tasks.runtime import identities
from ratchet.tasks.runtime.identities import EVALUATION_ONLY, env_identity
from ratchet.tasks.runtime.own_files import following_edits
from ratchet.tasks.runtime.stage_skills import audited_envs
from ratchet.tasks.tracking.versioning import slug
from ratchet.training.base_samples import load_samples, load_taught_rows
from ratchet.training.demonstrations import read_demonstrations
from ratchet.training.metrics import Metrics

_AGENT_KEYS = ("seed", "model", "engines", "prompt", "envs")


@dataclass(frozen=True, eq=False)
class BuildBase(Node):
    """Builds the pocket model by imitation, once the data has been checked."""

    verb = "build"
    makes_agent = True

    checks: Check
    demonstrations: tuple[Demonstrate, ...]

    def key(self, inputs: Inputs) -> str:
        runtime, files = inputs.runtime, digests(demonstration_files(inputs, self.demonstrations))
        data = {env: [env_identity(runtime, env, EVALUATION_ONLY), files[env], shipped_skills(env)] for env in files}
        engines = [identities.sampling(runtime), identities.updating(runtime)]
        return result_key("base", [engines, runtime.config.model.pocket, data])

    def build(self, inputs: Inputs, folder: Path) -> None:
        from ratchet.models.pocket.pretraining import build_base, lessons

        runtime, config, files = inputs.runtime, inputs.runtime.config, demonstration_files(inputs, self.demonstrations)
        courses = []
        for name, file in files.items():
            if not (known := read_demonstrations(file)):
                raise RatchetError(
                    f"The pocket base is to imitate {name}, which has no demonstrations. Give it others, as in "
                    f"`--set model.pocket.episodes.{name}=0 --set model.pocket.episodes.alfworld=400`."
                )
            courses.append(lessons(name, runtime.env(name), known, config.model.pocket.episodes[name], config.seed))
        with runtime.progress.activity("Base model", sum(map(len, courses))) as activity:
            base = build_base(courses, runtime.engines.local_model, config.prompt, config.seed, activity.advance)
        base.save(folder / MODEL)
        runtime.own_files.write(folder, files)

    def dvc_stage(self, config: Config) -> DvcStage:
        return DvcStage(self.subject, Path("agents", self.subject), _AGENT_KEYS, config.base_envs)


@dataclass(frozen=True, eq=False)
class Train(Node):
    """Trains one stage from the agent before it, once the data has been checked."""

    verb = "train"
    makes_agent = True

    settings: StageSettings
    checks: Check
    start: Node | Snapshot
    demonstrations: tuple[Demonstrate, ...]
    base_samples: SampleForAnchor | None
    held_out: tuple[SampleForProbe, ...] = ()
    """The texts of the probes that the stage's watch takes."""
    begun_as: str | None = None
    """The key of a checkpoint from other conditions that it goes on from. It keeps the result from other runs."""
    on_step: Callable[[Sequence[Metrics]], None] = lambda history: None
    on_checkpoint: Callable[[Path], None] = lambda checkpoints: None
    on_end: Callable[[Path], None] = lambda checkpoints: None

    def key(self, inputs: Inputs) -> str:
        runtime, config, settings = inputs.runtime, inputs.runtime.config, self.settings
        start, validates, method = inputs.snapshot(self.start), settings.train.validate_every, settings.method
        audited = [*audited_envs(settings, bank := start.read_bank(), config.envs), *config.played_again(settings)]
        probes = watched_probes(config) if method.needs.watch else []
        if method.retention.only_protects and not (start.memory or self.base_samples or probes):
            # The stage is then the same as one with no retention, so a study trains it once.
            method = method.model_copy(update={"retention": NoneSettings()})
        depends_on = [
            [identities.sampling(runtime), identities.updating(runtime), identity(config.engines)],
            [config.model.lora, config.model.freeze_embeddings],
            [identities.batching(runtime, env) for env in (*settings.envs, *audited)],
            identity(settings.model_copy(update={"method": method})),
            # Only the key, so that the samples are written only if the stage has to be trained.
            self.base_samples and self.base_samples.key(inputs),
            [env_identity(runtime, env, () if validates else EVALUATION_ONLY) for env in settings.envs],
            bool(validates or method.needs.watch) and config.evaluation.temperature,
            [[probe.title, identity(probe), probe.tolerance] for probe in probes],
            [node.key(inputs) for node in self.held_out],
            [start.identity(runtime), start.memory and content_digest(start.memory)],
            routes_after(start, config.stages, settings),
            digests(demonstration_files(inputs, self.demonstrations)),
            identities.skill_inputs(runtime, settings),
            [[env_identity(runtime, env), identities.bank_embedder(runtime, bank, env)] for env in audited],
        ]
        key = result_key("stage", [depends_on, self.begun_as])
        return following_edits(key, runtime.workspace.resume, runtime.workspace.root)

    def checkpoints(self, inputs: Inputs) -> Path:
        return inputs.runtime.workspace.resume / self.key(inputs)

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, start, checkpoints = inputs.runtime, inputs.snapshot(self.start), self.checkpoints(inputs)
        audited = audited_envs(self.settings, start.read_bank(), runtime.config.envs)
        envs = [*self.settings.envs, *audited, *runtime.config.played_again(self.settings)]

        def after_step(history: Sequence[Metrics]) -> None:
            runtime.own_files.write(checkpoints, envs)
            self.on_step(history)

        files = demonstration_files(inputs, self.demonstrations)
        taught = load_taught_rows(inputs.folder(self.base_samples)) if self.base_samples else []
        written = partial(self.on_checkpoint, checkpoints)
        texts = ProbeTexts(
            {node.probe.title: load_samples(inputs.folder(node)) for node in self.held_out},
            load_samples(inputs.folder(self.base_samples)) if self.base_samples else (),
        )
        StageTraining(runtime, self.settings, start, files, taught, checkpoints, after_step, written, texts).run(folder)
        runtime.own_files.write(folder, envs, earlier=checkpoints)
        self.on_end(checkpoints)

    def dvc_stage(self, config: Config) -> DvcStage:
        number, name = config.stages.index(self.settings), slug(self.subject)
        keys = [*_AGENT_KEYS, "method", POCKET_METHOD, "train", "evaluation", f"stages.{number}"]
        probes = watched_probes(config) if self.settings.method.needs.watch else []
        keys += ["probes"] if probes else []
        # A stage may validate on earlier environments too, and their files reach it through no weights.
        envs = envs_of(config.stages[: number + 1])
        model = (
            [Path(self.start.model), self.start.memory]
            if isinstance(self.start, Snapshot) and Path(self.start.model).is_absolute()
            else []
        )
        code = [kind.source_files for kind in self.settings.method.kinds]
        return DvcStage(
            f"train-{name}", Path("agents", name), keys, envs, [self.settings, code, model, config.model, probes]
        )
