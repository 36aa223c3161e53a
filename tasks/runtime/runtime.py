"""The environments, engines and embedders of one configuration. Each is opened when it is first used."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Self

from ratchet.common.progress import Progress
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Environment, Split
from ratchet.envs.workers.environment import open_with_workers
from ratchet.results.recording import evaluation_transcripts
from ratchet.skills.bank import Bank
from ratchet.skills.embeddings import Embedder, cached
from ratchet.skills.library import Library
from ratchet.storage.store import fingerprint
from ratchet.tasks.runtime.own_files import OwnFiles
from ratchet.training.evaluation import Evaluation, evaluate, evaluation_size
from ratchet.training.rollout import PromptedPolicy


class Runtime:
    """Use it in a `with` block, which closes all that it has opened."""

    def __init__(
        self, workspace: Workspace, config: Config, progress: Progress | None = None, lender: Self | None = None
    ) -> None:
        """An environment that `lender` has with the same settings is borrowed, since opening one hashes its data."""
        # Only now, since torch takes seconds to import, and writing dvc.yaml or refusing bad input needs none of it.
        from ratchet.models.loading.inspection import model_identity
        from ratchet.tasks.engines.placement import Engines

        self.workspace, self.config, self.progress = workspace, config, progress or Progress()
        self._lender, self._opened = lender, ExitStack()
        self.engines = self._opened.enter_context(closing(Engines(config, self.progress.say)))
        self.env, self.model_identity = cache(self._open_environment), cache(model_identity)
        self._embedder = cache(self._open_embedder)
        self.own_files = self._opened.enter_context(closing(OwnFiles(workspace.root, self.env)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _open_environment(self, name: str) -> Environment:
        if self._lender and self._lender.config.envs.get(name) == self.config.envs[name]:
            return self._lender.env(name)
        opener = partial(self.workspace.open_environment, name, self.config.envs[name])
        env = self._opened.enter_context(closing(open_with_workers(opener, self.engines.start_worker)))
        self.own_files.on_opening(name)
        return env

    def _open_embedder(self, name: str) -> Embedder:
        embed = self.engines.embedder(self._embedder_source(name))
        return cached(embed, self.workspace.private / "embeddings" / fingerprint(self.embedder_identity(name))[:24])

    def _embedder_source(self, name: str) -> str:
        return str(self.workspace.root / name) if (self.workspace.root / name).is_dir() else name

    def embedder_identity(self, name: str) -> str:
        return self.model_identity(self._embedder_source(name), "method.skills.retrieval.embedder")

    def library(self, bank: Bank, env: str, earlier: Collection[str] = ()) -> Library:
        envs = {name: self.env(name) for name in (env, *earlier)}
        return Library(bank, env, envs, self._embedder, self.config.prompt.wording == "brief", self.progress.say)

    @contextmanager
    def player(self, model: str, env: str) -> Iterator[PromptedPolicy]:
        """Open a model in the way that measuring it in this environment needs."""
        if self.env(env).is_measured_by_loss:
            with self.engines.frozen(model) as frozen:
                yield PromptedPolicy(frozen.codec, frozen, self.config.prompt, frozen.score)
        else:
            with self.engines.player(model) as agent:
                yield agent

    def measure(
        self, agent: PromptedPolicy, bank: Bank, name: str, title: str, split: Split | None = None
    ) -> Evaluation:
        # A stage is often named after its environment, and "webshop in alfworld" would say nothing.
        who = f"the agent after {title}" if any(stage.name == title for stage in self.config.stages) else title
        doing = f"Evaluating {who} in {name}" + (f", on {split} tasks" if split else "")
        config, env, split = self.config, self.env(name), split or self.evaluation_split(name)
        skills_for, show = self.library(bank, name).lines_for, partial(evaluation_transcripts, agent.codec, env)
        with self.progress.activity(doing, evaluation_size(env, split)) as activity:
            temperature = config.evaluation.temperature
            return evaluate(
                agent, env, split, temperature, config.seed, skills_for, activity.advance, show, activity.note
            )

    def evaluation_split(self, name: str) -> Split:
        """Return the split to evaluate on. It is `test` for a probe such as AIME, which has test tasks only."""
        split = self.config.evaluation.split
        return "test" if name in self.config.env_probes and not self.env(name).all_tasks(split) else split
