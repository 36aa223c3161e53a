"""Each step of the pipeline as a key and a plain function. Whoever runs them, the results land in the one store."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from ratchet import demonstrations
from ratchet.config.model import POCKET
from ratchet.config.schema import Config, StageSettings
from ratchet.envs.base import Environment, Split
from ratchet.errors import RatchetError
from ratchet.files import content_digest, read_records, write_json, write_jsonl
from ratchet.methods.growing_skills import AuditedSettings, GrowingSettings
from ratchet.methods.slim import SlimSettings
from ratchet.methods.static_skills import BankSettings
from ratchet.models.embedder import TextEmbedder
from ratchet.models.inspection import check_lora_targets, model_identity
from ratchet.models.learner import TorchLearner
from ratchet.models.policy import Policy, pick_device, uses_bfloat16
from ratchet.models.pretraining import build_base, lessons
from ratchet.models.sampler import TorchSampler
from ratchet.progress import Progress
from ratchet.seeds import derive_seed
from ratchet.settings import identity
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.skills.embeddings import Embedder, cached
from ratchet.skills.formats import read_bank
from ratchet.skills.library import Library
from ratchet.skills.seeding import corrupted, shipped_skills, starting_skills
from ratchet.store import fingerprint, result_key
from ratchet.training.evaluation import evaluate, evaluation_size
from ratchet.training.loop import Metrics, train
from ratchet.training.rollout import Agent
from ratchet.training.stage import Stage
from ratchet.workspace import Workspace

DEMONSTRATIONS, MODEL, HISTORY, EVALUATION = "demonstrations.jsonl", "model", "history.jsonl", "evaluation.json"
SKILLS, LIFECYCLE = BANK_FILE, "lifecycle.jsonl"
ENV_CODE = ("envs", "demonstrations.py", "seeds.py")
_AGENT_CODE = (*ENV_CODE, "episodes.py", "prompts", "training", "models", "tasks/steps.py")
_EVALUATION_ONLY = {"evaluation_tasks", "evaluation_samples"}


@dataclass(frozen=True)
class Job:
    key: str
    build: Callable[[Path], None]
    checkpoint: Path | None = None
    """Where an unfinished `build` keeps what it needs to go on."""


@dataclass(frozen=True)
class Snapshot:
    """The agent between two stages."""

    model: str
    """A Hugging Face name or folder."""
    bank: Path | None = None

    @classmethod
    def of(cls, result: Path) -> Self:
        """From the result of the base or a stage, or from a copy of it anywhere."""
        return cls(str(result / MODEL), result / SKILLS if (result / SKILLS).is_file() else None)

    def read_bank(self) -> Bank:
        return read_bank(self.bank) if self.bank else Bank()


def read_history(stage_result: Path) -> list[Metrics]:
    return list(read_records(stage_result / HISTORY, TypeAdapter(Metrics)))


class Pipeline:
    """The steps of one configuration. It holds the environments open, so use it in a `with` block."""

    def __init__(self, workspace: Workspace, config: Config, progress: Progress | None = None) -> None:
        self.workspace, self.config, self.progress = workspace, config, progress or Progress()
        self._opened = ExitStack()
        self.env = cache(self._open_environment)
        self.embedder = cache(self._open_embedder)
        self._model_identity = cache(model_identity)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _open_environment(self, name: str) -> Environment:
        return self._opened.enter_context(closing(self.workspace.open_environment(name, self.config.envs[name])))

    def _open_embedder(self, name: str) -> Embedder:
        embed = TextEmbedder(self._embedder_source(name), pick_device(self.config.model.device))
        return cached(embed, self.workspace.private / "embeddings" / fingerprint(self._embedder_identity(name))[:24])

    def _embedder_source(self, name: str) -> str:
        return str(self.workspace.root / name) if (self.workspace.root / name).is_dir() else name

    def _embedder_identity(self, name: str) -> str:
        return self._model_identity(self._embedder_source(name), "method.skills.retrieval.embedder")

    def check_model(self) -> None:
        pick_device(self.config.model.device)
        if self.config.model.name != POCKET:
            self._model_identity(self.config.model.name)
        check_lora_targets(self.config.model)
        for stage in self.config.stages:
            if isinstance(skills := stage.method.skills, BankSettings):
                self._embedder_identity(skills.retrieval.embedder)
            if isinstance(skills, GrowingSettings):
                # A missing key is better named now than after the base has been built.
                skills.writer.build()
            if isinstance(skills, AuditedSettings) and not self.env(stage.env).all_tasks("validation"):
                raise RatchetError(f"{stage.env} has no validation tasks, and `{stage.method.skills.kind}` needs some.")

    def result(self, job: Job) -> Path:
        return self.workspace.store.get(job.key, job.build)

    def seed_banks(self) -> dict[str, Path]:
        """For each environment, the skill bank that its first stage with skills starts from."""
        first = {stage.env: stage for stage in reversed(self.config.stages) if stage.method.skills.kind != "none"}
        return {env: path for env in self.config.columns if env in first and (path := self._seed_bank(first[env]))}

    def _seed_bank(self, stage: StageSettings) -> Path | None:
        skills = stage.method.skills
        if not isinstance(skills, BankSettings) or skills.start == "empty":
            return None
        return skills.bank or self.workspace.seed_bank(stage.env)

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

        return Job(result_key("demonstrations", self.env_identity(name, without=_EVALUATION_ONLY), ENV_CODE), build)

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
                build_base(courses, config.model, config.prompt, config.seed, activity.advance).save(folder / MODEL)

        data = {name: [self.env_identity(name, _EVALUATION_ONLY), content_digest(file)] for name, file in files.items()}
        advice = {name: shipped_skills(name) for name in files}
        return Job(result_key("base", [self._agent_identity(), pocket, data, advice], _AGENT_CODE), build)

    def stage(
        self,
        settings: StageSettings,
        start: Snapshot,
        demonstration_result: Path | None,
        on_step: Callable[[Sequence[Metrics]], None] = lambda history: None,
    ) -> Job:
        config = self.config
        file, bank = demonstration_result and demonstration_result / DEMONSTRATIONS, start.read_bank()
        inputs = [
            self._agent_identity(),
            config.model.lora,
            identity(settings),
            self.env_identity(settings.env, without=set() if settings.train.validate_every else _EVALUATION_ONLY),
            settings.train.validate_every and config.evaluation.temperature,
            self.snapshot_identity(start),
            file and content_digest(file),
            self._skill_inputs(settings),
            [[self.env_identity(env), self._bank_embedder(bank, env)] for env in self._audited_envs(settings, bank)],
        ]
        key = result_key("stage", inputs, (*_AGENT_CODE, "methods", "skills", "llm"))
        checkpoint = self.workspace.private / "resume" / f"{key}.pt"

        def build(folder: Path) -> None:
            library = self._stage_library(settings, start)
            policy = Policy.load(start.model, config.model, derive_seed(config.seed, settings.name))
            stage = Stage(
                name=settings.name,
                seed=config.seed,
                settings=settings.train,
                env=self.env(settings.env),
                agent=Agent(policy.codec, TorchSampler(policy), config.prompt),
                learner=TorchLearner(policy, settings.train.weight_decay, settings.train.max_grad_norm),
                demonstrations={one.task: one for one in demonstrations.read_demonstrations(file)} if file else {},
                kinds=settings.method.build(library),
            )
            with self.progress.activity(f"Training: {settings.name}", settings.train.steps) as activity:

                def report(history: Sequence[Metrics]) -> None:
                    activity.update(len(history), f"success {history[-1].get('success', 0):.0%}")
                    on_step(history)

                write_jsonl(folder / HISTORY, train(stage, checkpoint, config.evaluation.temperature, report))
            policy.save(folder / MODEL)
            write_jsonl(folder / LIFECYCLE, library.decisions)
            write_json(folder / SKILLS, library.bank)
            checkpoint.unlink(missing_ok=True)

        return Job(key, build, checkpoint)

    def library(self, bank: Bank, env: str, earlier: Collection[str] = ()) -> Library:
        envs = {name: self.env(name) for name in (env, *earlier)}
        return Library(bank, env, envs, self.embedder, self.config.prompt.wording == "brief", self.progress.say)

    def _stage_library(self, stage: StageSettings, start: Snapshot) -> Library:
        """The incoming bank, with the environment's seed skills if this is its first stage with skills."""
        bank, skills = start.read_bank(), stage.method.skills
        if isinstance(skills, BankSettings):
            if stage.env not in bank.retrieval and not bank.of(stage.env) and (path := self._seed_bank(stage)):
                share = skills.corrupted_share * (skills.start == "corrupted")
                for skill in corrupted(starting_skills(path, stage.env), share, self.config.seed):
                    bank.add(skill)
            bank.retrieval[stage.env] = skills.retrieval
        else:
            # An environment is evaluated as it was last trained. Its skills stay in the bank.
            bank.retrieval.pop(stage.env, None)
        return self.library(bank, stage.env, self._audited_envs(stage, bank))

    def _audited_envs(self, stage: StageSettings, bank: Bank) -> list[str]:
        """Those whose validation tasks the stage may play."""
        skills = stage.method.skills
        earlier = bank.retrieval if isinstance(skills, SlimSettings) and skills.revival else {}
        others = [env for env in earlier if env != stage.env and env in self.config.envs]
        return [stage.env, *others] if isinstance(skills, AuditedSettings) else []

    def _bank_embedder(self, bank: Bank, env: str) -> str | None:
        return self._embedder_identity(bank.retrieval[env].embedder) if env in bank.retrieval else None

    def _skill_inputs(self, stage: StageSettings) -> dict[str, str | None] | None:
        if not isinstance(skills := stage.method.skills, BankSettings):
            return None
        path = self._seed_bank(stage)
        return {
            "bank": content_digest(path)[:16] if path else None,
            "embedder": self._embedder_identity(skills.retrieval.embedder),
        }

    def evaluation(self, snapshot: Snapshot, name: str, title: str, split: Split | None = None) -> Job:
        config, env = self.config, self.env(name)
        split, temperature = split or self.evaluation_split(name), config.evaluation.temperature
        bank = snapshot.read_bank()

        def build(folder: Path) -> None:
            skills_for = self.library(bank, name).lines_for
            policy = Policy.load(snapshot.model, config.model, training=False)
            agent = Agent(policy.codec, TorchSampler(policy), config.prompt)
            with self.progress.activity(f"Evaluating {title}: {name}", evaluation_size(env, split)) as activity:
                result = evaluate(agent, env, split, temperature, config.seed, skills_for, activity.advance)
            write_json(folder / EVALUATION, result)

        measured_on = self.env_identity(name, without={"train_tasks", "demonstrations"})
        inputs = [self._agent_identity(), split, temperature, self.snapshot_identity(snapshot), measured_on]
        embedder = self._bank_embedder(bank, name)
        return Job(result_key("evaluation", [*inputs, embedder], (*_AGENT_CODE, "skills")), build)

    def evaluation_split(self, name: str) -> Split:
        """A probe such as AIME has test tasks only."""
        split = self.config.evaluation.split
        return "test" if name in self.config.probes and not self.env(name).all_tasks(split) else split

    def identity(self) -> dict[str, Any]:
        """All that the run's results depend on, apart from Ratchet's own code."""
        config = self.config
        inputs = {name: self._env_inputs(name) | {"origin": self.env(name).data.origin} for name in config.used_envs}
        whole = identity(config) | {"inputs": inputs}
        for stage, recorded in zip(config.stages, whole["stages"], strict=True):
            if skill_inputs := self._skill_inputs(stage):
                recorded["skill_inputs"] = skill_inputs
        if config.model.name != POCKET:
            whole["model"]["name"] = self._model_identity(config.model.name)
        return dict(whole)

    def snapshot_identity(self, snapshot: Snapshot) -> object:
        return [self._model_identity(snapshot.model), snapshot.bank and content_digest(snapshot.bank)]

    def _agent_identity(self) -> object:
        config = self.config
        return [config.seed, config.prompt, pick_device(config.model.device).type, uses_bfloat16(config.model)]

    def env_identity(self, name: str, without: Collection[str] = ()) -> object:
        settings = {
            key: value for key, value in identity(self.env(name).settings).items() if key not in {"data", *without}
        }
        return [name, settings, self._env_inputs(name)]

    def _env_inputs(self, name: str) -> dict[str, str]:
        env = self.env(name)
        return {"data": env.data.digest[:16], "code": fingerprint(env.code_version())[:16]}
