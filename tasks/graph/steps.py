"""Each step of the pipeline as a key and a plain function. Whoever runs them, the results land in the one store."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from ratchet.common.errors import RatchetError
from ratchet.common.progress import Progress
from ratchet.config.model import POCKET
from ratchet.config.schema import Config, StageSettings
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Environment, Split
from ratchet.envs.workers.environment import open_with_workers
from ratchet.methods.skills.static import BankSettings
from ratchet.models.embedder import TextEmbedder
from ratchet.models.loading.inspection import check_lora_targets, model_identity
from ratchet.models.pocket.pretraining import build_base, lessons
from ratchet.models.policy import pick_device
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.results.recording import evaluation_transcripts
from ratchet.skills.bank import Bank
from ratchet.skills.embeddings import Embedder, cached
from ratchet.skills.library import Library
from ratchet.skills.seeding import shipped_skills
from ratchet.storage.files import content_digest, write_json, write_jsonl
from ratchet.storage.store import fingerprint, identity, library_versions, result_key
from ratchet.tasks.agents.snapshot import MODEL, Snapshot
from ratchet.tasks.engines.own_files import OwnFiles, following_edits
from ratchet.tasks.engines.placement import Engines
from ratchet.tasks.engines.stage_skills import audited_envs, seed_bank
from ratchet.tasks.graph.stage_training import train_stage
from ratchet.training import demonstrations
from ratchet.training.base_samples import load_taught_rows
from ratchet.training.evaluation import Evaluation, evaluate, evaluation_size
from ratchet.training.metrics import Metrics
from ratchet.training.rollout import PromptedPolicy

DEMONSTRATIONS, EVALUATION = "demonstrations.jsonl", "evaluation.json"
_MODEL_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "numpy")
_EVALUATION_ONLY = {"evaluation_tasks", "evaluation_samples"}


@dataclass(frozen=True)
class Job:
    key: str
    build: Callable[[Path], None]
    checkpoint: Path | None = None
    """The folder in which an unfinished `build` keeps its checkpoints."""


@dataclass(frozen=True)
class Deferred:
    """A result whose key is known, and which is computed only if the job that takes it has to be built."""

    key: str
    result: Callable[[], Path]


class Pipeline:
    """The steps of one configuration. It holds the environments open, so use it in a `with` block."""

    def __init__(self, workspace: Workspace, config: Config, progress: Progress | None = None) -> None:
        self.workspace, self.config, self.progress = workspace, config, progress or Progress()
        self._opened = ExitStack()
        self.engines = self._opened.enter_context(closing(Engines(config, self.progress.say)))
        self.env = cache(self._open_environment)
        self.embedder = cache(self._open_embedder)
        self._model_identity = cache(model_identity)
        self.own_files = self._opened.enter_context(closing(OwnFiles(workspace.root, lambda name: self.env(name))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _open_environment(self, name: str) -> Environment:
        opener = partial(self.workspace.open_environment, name, self.config.envs[name])
        env = self._opened.enter_context(closing(open_with_workers(opener, self.engines.start_worker)))
        self.own_files.on_opening(name)
        return env

    def _open_embedder(self, name: str) -> Embedder:
        model = self.engines.local_model
        embed = TextEmbedder(self._embedder_source(name), pick_device(model.device), model.trust_remote_code)
        return cached(embed, self.workspace.private / "embeddings" / fingerprint(self._embedder_identity(name))[:24])

    def _embedder_source(self, name: str) -> str:
        return str(self.workspace.root / name) if (self.workspace.root / name).is_dir() else name

    def _embedder_identity(self, name: str) -> str:
        return self._model_identity(self._embedder_source(name), "method.skills.retrieval.embedder")

    def check_model(self) -> None:
        if self.config.model.name != POCKET:
            self._model_identity(self.config.model.name)
        check_lora_targets(self.config.model)
        for stage in self.config.stages:
            if isinstance(skills := stage.method.skills, BankSettings):
                self._embedder_identity(skills.retrieval.embedder)

    def job(self, step: str, inputs: object, build: Callable[[Path], None], envs: Collection[str] = ()) -> Job:
        """`envs` are those that `build` calls. The result lists the user's files that they ran or read."""

        def build_and_list(folder: Path) -> None:
            build(folder)
            self.own_files.write(folder, envs)

        return Job(result_key(step, inputs), build_and_list)

    def result(self, job: Job) -> Path:
        return self.workspace.store.get(job.key, job.build)

    def seed_banks(self) -> dict[str, Path]:
        """For each environment, the skill bank that its first stage with skills starts from."""
        with_skills = [stage for stage in self.config.stages if stage.method.skills.kind != "none"]
        paths = {env: seed_bank(self.workspace, stage, env) for stage in reversed(with_skills) for env in stage.envs}
        return {env: path for env in self.config.columns if (path := paths.get(env))}

    def demonstrations(self, name: str) -> Job:
        """A user's own are only read here. The data checks replay them."""
        env = self.env(name)

        def build(folder: Path) -> None:
            if env.settings.demonstrations:
                kept = demonstrations.read_demonstrations(env.settings.demonstrations)
            else:
                with self.progress.activity(f"Demonstrations: {name}", 2 * len(env.tasks("train"))) as activity:
                    kept = demonstrations.collect(env, activity.advance)
            write_jsonl(folder / DEMONSTRATIONS, kept)

        return self.job("demonstrations", self.env_identity(name, without=_EVALUATION_ONLY), build, [name])

    def base(self, demonstration_results: Mapping[str, Path]) -> Job:
        """The pocket model. `demonstration_results` covers `config.base_envs`."""
        config, pocket = self.config, self.config.model.pocket
        files = {name: demonstration_results[name] / DEMONSTRATIONS for name in config.base_envs}

        def build(folder: Path) -> None:
            courses = []
            for name, file in files.items():
                if not (known := demonstrations.read_demonstrations(file)):
                    raise RatchetError(
                        f"The pocket base is to imitate {name}, which has no demonstrations. Give it others, as in "
                        f"`--set model.pocket.episodes.{name}=0 --set model.pocket.episodes.alfworld=400`."
                    )
                courses.append(lessons(name, self.env(name), known, pocket.episodes[name], config.seed))
            with self.progress.activity("Base model", sum(map(len, courses))) as activity:
                base = build_base(courses, self.engines.local_model, config.prompt, config.seed, activity.advance)
            base.save(folder / MODEL)

        data = {name: [self.env_identity(name, _EVALUATION_ONLY), content_digest(file)] for name, file in files.items()}
        advice = {name: shipped_skills(name) for name in files}
        return self.job("base", [self._agent_identity(), self._updating(), pocket, data, advice], build, files)

    def stage(
        self,
        settings: StageSettings,
        start: Snapshot,
        demonstration_results: Mapping[str, Path],
        on_step: Callable[[Sequence[Metrics]], None] = lambda history: None,
        begun_as: str | None = None,
        base_samples: Deferred | None = None,
    ) -> Job:
        """`begun_as` is the key of a checkpoint from other conditions. It keeps the result from other runs."""
        config, bank, validates = self.config, start.read_bank(), settings.train.validate_every
        files = {env: result / DEMONSTRATIONS for env, result in demonstration_results.items()}
        audited = audited_envs(settings, bank, config.envs)
        inputs = [
            self._agent_identity(),
            [config.model.lora, config.model.freeze_embeddings],
            identity(config.engines),
            self._updating(),
            [self._batching(env) for env in (*settings.envs, *audited)],
            # With nothing to protect, a stage is the same whatever its retention, so a study trains it once.
            identity(settings if start.memory or base_samples else settings.unguarded()),
            base_samples and base_samples.key,
            [self.env_identity(env, without=set() if validates else _EVALUATION_ONLY) for env in settings.envs],
            validates and config.evaluation.temperature,
            self.snapshot_identity(start),
            start.memory and content_digest(start.memory),
            {env: content_digest(file) for env, file in files.items()},
            self._skill_inputs(settings),
            [[self.env_identity(env), self._bank_embedder(bank, env)] for env in audited],
        ]
        resume, envs = self.workspace.private / "resume", [*settings.envs, *audited]
        key = following_edits(result_key("stage", [inputs, begun_as]), resume, self.workspace.root)
        checkpoint = resume / key

        def after_step(history: Sequence[Metrics]) -> None:
            self.own_files.write(checkpoint, envs)
            on_step(history)

        def build(folder: Path) -> None:
            taught = load_taught_rows(base_samples.result()) if base_samples else []
            train_stage(self, settings, start, files, taught, checkpoint, after_step, folder)
            self.own_files.write(folder, envs, earlier=checkpoint)

        return Job(key, build, checkpoint)

    def library(self, bank: Bank, env: str, earlier: Collection[str] = ()) -> Library:
        envs = {name: self.env(name) for name in (env, *earlier)}
        return Library(bank, env, envs, self.embedder, self.config.prompt.wording == "brief", self.progress.say)

    def _bank_embedder(self, bank: Bank, env: str) -> str | None:
        return self._embedder_identity(bank.retrieval[env].embedder) if env in bank.retrieval else None

    def _skill_inputs(self, stage: StageSettings) -> dict[str, object] | None:
        if not isinstance(skills := stage.method.skills, BankSettings):
            return None
        paths = {env: seed_bank(self.workspace, stage, env) for env in stage.envs}
        return {
            "banks": {env: content_digest(path)[:16] for env, path in paths.items() if path},
            "embedder": self._embedder_identity(skills.retrieval.embedder),
        }

    def evaluation(self, snapshot: Snapshot, name: str, title: str, split: Split | None = None) -> Job:
        config = self.config
        split, bank = split or self.evaluation_split(name), snapshot.read_bank()

        def build(folder: Path) -> None:
            with self.engines.player(snapshot.model) as agent:
                write_json(folder / EVALUATION, self.measure(agent, bank, name, title, split))

        measured_on = self.env_identity(name, without={"train_tasks", "demonstrations"})
        inputs = [
            self._agent_identity(),
            split,
            config.evaluation.temperature,
            self.snapshot_identity(snapshot),
            measured_on,
            self._batching(name),
            self._bank_embedder(bank, name),
        ]
        return self.job("evaluation", inputs, build, [name])

    def measure(
        self, agent: PromptedPolicy, bank: Bank, name: str, title: str, split: Split | None = None
    ) -> Evaluation:
        config, env, split = self.config, self.env(name), split or self.evaluation_split(name)
        skills_for, show = self.library(bank, name).lines_for, partial(evaluation_transcripts, agent.codec, env)
        with self.progress.activity(f"Evaluating {title} in {name}", evaluation_size(env, split)) as activity:
            temperature = config.evaluation.temperature
            return evaluate(
                agent, env, split, temperature, config.seed, skills_for, activity.advance, show, activity.note
            )

    def evaluation_split(self, name: str) -> Split:
        """A probe such as AIME has test tasks only."""
        split = self.config.evaluation.split
        return "test" if name in self.config.env_probes and not self.env(name).all_tasks(split) else split

    def identity(self) -> dict[str, Any]:
        """All that the run's results depend on, apart from Ratchet's own code."""
        config = self.config
        whole = identity(config) | {"inputs": self.inputs()}
        for stage, recorded in zip(config.stages, whole["stages"], strict=True):
            if skill_inputs := self._skill_inputs(stage):
                recorded["skill_inputs"] = skill_inputs
        if config.model.name != POCKET:
            # The default probe is taken anyway, and may be listed only to change its tolerance.
            whole["probes"] = [probe for probe in whole["probes"] if probe != identity(OwnTextProbeSettings())]
            whole["model"]["name"] = self._model_identity(config.model.name)
        return dict(whole)

    def inputs(self) -> dict[str, dict[str, str]]:
        return {env: self._env_inputs(env) | {"origin": self.env(env).data.origin} for env in self.config.used_envs}

    def snapshot_identity(self, snapshot: Snapshot) -> object:
        return [self._model_identity(snapshot.model), snapshot.bank and content_digest(snapshot.bank)]

    def _agent_identity(self) -> object:
        return [self.config.seed, self.config.prompt, self.arithmetic(), self._engine("sampler")]

    def arithmetic(self) -> object:
        """What changes a model's outputs by rounding alone. A run may change these, but no stored result hides it."""
        model, engines = self.config.model, self.engines
        libraries = library_versions(_MODEL_LIBRARIES)
        return [engines.device_type, engines.bfloat16, model.threads, model.sampler_width, libraries]

    def _updating(self) -> object:
        model = self.config.model
        return [model.microbatch_tokens, model.gradient_checkpointing, self._engine("learner")]

    def _engine(self, role: str) -> object:
        """Each kind of engine is named after its library."""
        return library_versions((getattr(self.config.engines, role).kind,))

    def _batching(self, name: str) -> object:
        """These decide which episodes are sampled side by side."""
        env = self.env(name)
        return env.lanes and [env.lanes, env.settings.schedule]

    def env_identity(self, name: str, without: Collection[str] = ()) -> object:
        settings = {
            key: value for key, value in identity(self.config.envs[name]).items() if key not in {"data", *without}
        }
        return [name, settings, self._env_inputs(name), self.own_files.on_opening(name)]

    def _env_inputs(self, name: str) -> dict[str, str]:
        env = self.env(name)
        return {"data": env.data.digest[:16], "code": fingerprint(env.code_version())[:16]}
