"""Puts the sampler and the learner where the settings say: in this process, behind servers, or on Ray."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.engines import RaySettings
from ratchet.config.model import ModelSettings
from ratchet.config.schema import Config
from ratchet.envs.workers.host import EnvWorker, Host
from ratchet.envs.workers.process import ProcessWorker
from ratchet.models.devices import pick_device, uses_bfloat16
from ratchet.models.embedder import TextEmbedder
from ratchet.models.factory import learner_of, open_learner, open_replica, open_replicas
from ratchet.models.frozen import TorchFrozenModel
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.slow_paths import announcing_to
from ratchet.tasks.engines.kept_samplers import KeptSamplers
from ratchet.tasks.engines.shared_gpu import TurnTakingLearner
from ratchet.training.ports import FrozenModel, Learner, SendingLearner
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.sampler_pool import SamplerPool
from ratchet.training.settings import TrainSettings
from ratchet.training.sync_check import SyncCheck
from ratchet.training.weight_sync import SyncedSampler

if TYPE_CHECKING:
    from ratchet.tasks.engines.cluster.connection import Cluster

_WARN = logging.getLogger(__name__).warning
_PATIENCE_SECONDS = 10
Places = list[dict[str, object]]
"""The options that put each of some actors into its reservation."""


@dataclass(frozen=True)
class Trainee:
    agent: PromptedPolicy
    learner: Learner
    frozen_sampler: Callable[[], AbstractContextManager[None]] | None = None


class Engines:
    def __init__(self, config: Config, say: Callable[[str], None] = _WARN) -> None:
        """`say` is told once of each slow path that the model needs, in whichever process."""
        self._say_once = cache(say)
        self._config, self._settings = config, config.engines
        self._ray, self._opened = config.engines.ray, ExitStack()
        self._kept = KeptSamplers()

    def close(self) -> None:
        with self._opened:
            self._kept.close()

    @cached_property
    def _cluster(self) -> "Cluster | None":
        """Ray is connected to at first use, since a run can be planned on a machine that does not have it."""
        return self._opened.enter_context(closing(_cluster(self._ray))) if self._ray else None

    @property
    def device_type(self) -> str:
        """The kind of device that the learner and the sampler use. On Ray, this machine need not have one."""
        name = self._config.model.device
        return "cuda" if self._ray and name == "cuda" else pick_device(name).type

    @property
    def bfloat16(self) -> bool:
        model = self._config.model
        return model.precision != "float32" if self._ray and model.device == "cuda" else uses_bfloat16(model)

    @property
    def local_model(self) -> ModelSettings:
        """The settings for the pocket base and the embedder, which stay here and must take none of Ray's GPUs."""
        return self._config.model.model_copy(update={"device": "cpu"} if self._ray else {})

    def check(self) -> None:
        if not (self._ray and self._config.model.device == "cuda"):
            pick_device(self._config.model.device)
        sampler = self._settings.sampler
        # Ray's workers have their own installation.
        if not self._cluster or self._cluster.is_local:
            if sampler.kind == "vllm" and not sampler.urls:
                _require("vllm", "vllm")
            if self._settings.learner.kind == "deepspeed":
                _require("deepspeed", "cluster")

    def start_worker(self, host: Host) -> EnvWorker:
        if not self._cluster:
            return ProcessWorker(host)
        from ratchet.tasks.engines.cluster.environments import RayWorker

        return RayWorker(self._cluster, host)

    def embedder(self, source: str) -> TextEmbedder:
        return TextEmbedder(source, pick_device(self.local_model.device), self.local_model.trust_remote_code)

    @contextmanager
    def player(self, source: Path | str) -> Iterator[PromptedPolicy]:
        model, prompt = self._model(), self._config.prompt
        self._kept.close_all_others()
        with ExitStack() as stack:
            with announcing_to(self._say_once):
                if self._settings.samples_from_a_copy:
                    codec = load_codec(source, model)
                    start, confirm = partial(self._start_samplers, source), partial(self._confirm_weights, source)
                    pool = stack.enter_context(self._kept.lent(source, model, start, confirm))
                    agent = PromptedPolicy(codec, pool, prompt)
                else:
                    policy = Policy.load(source, model, training=False)
                    agent = PromptedPolicy(policy.codec, TorchSampler(policy), prompt)
            yield agent

    @contextmanager
    def frozen(self, source: Path | str) -> Iterator[FrozenModel]:
        """A frozen model is always torch on one device, since it must give the probability of any token."""
        self._kept.close_all_others()
        self._kept.sleep()
        with announcing_to(self._say_once), ExitStack() as stack:
            places = (self._reserve_beside_samplers(stack, [1]) or self._reserve(stack, [1])) if self._cluster else []
            yield self._open_frozen(stack, source, places)

    @contextmanager
    def trainee(
        self,
        source: Path | str,
        train: TrainSettings,
        seed: int,
        scratch: Path,
        shrink: int = 1,
        with_reference: bool = True,
    ) -> Iterator[Trainee]:
        """`scratch` is a folder for weights on their way to the sampler. Micro-batches are divided by `shrink`.

        Without `with_reference` the learner keeps no KL reference.
        """
        settings, model, prompt = self._settings, self._model(shrink), self._config.prompt
        self._kept.close_all_others()
        with announcing_to(self._say_once), ExitStack() as stack:
            if not settings.samples_from_a_copy:
                policy = Policy.load(source, model, seed)
                agent = PromptedPolicy(policy.codec, TorchSampler(policy), prompt)
                yield Trainee(agent, learner_of(policy, settings, train, with_reference))
                return
            shutil.rmtree(scratch, ignore_errors=True)
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            codec = load_codec(source, model)
            make_learner = partial(open_learner, source, model, settings, train, seed, with_reference)
            learner, pool = self._learner_and_samplers(stack, source, make_learner)
            sampler = SyncedSampler(pool, learner, codec, scratch, self._tolerance)
            agent = PromptedPolicy(codec, sampler, prompt)
            if settings.overlap:
                yield Trainee(agent, learner, sampler.frozen)
            else:
                yield Trainee(agent, learner if self._ray else TurnTakingLearner(learner, sampler.sleep))

    @property
    def _tolerance(self) -> float:
        return self._settings.sync_tolerance or (0.1 if self.bfloat16 else 1e-3)

    def _open_frozen(self, stack: ExitStack, source: Path | str, places: Places) -> FrozenModel:
        model = self._model()
        if not places:
            return stack.enter_context(closing(TorchFrozenModel(source, model)))
        from ratchet.tasks.engines.cluster.proxies import RayFrozenModel

        make = partial(TorchFrozenModel, source, model)
        return RayFrozenModel(places[0], make, load_codec(source, model), model.sampler_width)

    def _confirm_weights(self, source: Path | str, pool: SamplerPool) -> bool:
        """vLLM replaces weights in place, and an evaluation has no learner to check it, so a frozen model does."""
        if self._settings.sampler.kind == "torch":
            return True
        with ExitStack() as stack:
            try:
                pool.each(lambda replica: replica.sleep())
                places = self._reserve(stack, [1], _PATIENCE_SECONDS) if self._cluster else []
                frozen = self._open_frozen(stack, source, places)
                pool.each(lambda replica: replica.wake())
            except RatchetError:
                # There is no room for both, and a new engine needs no check.
                return False
            SyncCheck(frozen.score, frozen.codec, self._tolerance).run(pool)
        return True

    def _model(self, shrink: int = 1) -> ModelSettings:
        model = self._config.model
        placed = {"device": self.device_type} if self._ray else {}
        return model.model_copy(update=placed | {"microbatch_tokens": max(model.microbatch_tokens // shrink, 1)})

    def _learner_and_samplers(
        self, stack: ExitStack, source: Path | str, make_learner: Callable[[], SendingLearner]
    ) -> tuple[SendingLearner, SamplerPool]:
        model = self._model()
        lent = partial(self._kept.lent, source, model, partial(self._start_samplers, source), confirm=None)
        if not self._cluster:
            # vLLM starts first, since it wants its share of the GPU to be free.
            pool = stack.enter_context(lent())
            pool.each(lambda replica: replica.sleep())
            return make_learner(), pool
        from ratchet.tasks.engines.cluster.proxies import RayLearner

        ranks = [1] * getattr(self._settings.learner, "ranks", 1)
        places = self._reserve_beside_samplers(stack, ranks) or self._reserve(stack, ranks + self._sampler_gpus)
        variables = self._variables | {"DS_ACCELERATOR": self.device_type}
        learner = RayLearner(places[: len(ranks)], make_learner, variables, trains_adapter=model.lora is not None)
        # Samplers that were reserved together with the ranks also end with them.
        own_places = places[len(ranks) :]
        pool = self._start_samplers(source, stack, own_places) if own_places else stack.enter_context(lent())
        learner.wait_until_open()
        return learner, pool

    def _reserve_beside_samplers(self, stack: ExitStack, gpus: list[int]) -> Places:
        """Reserve more actors while the idle samplers stay. If Ray has no room, end those and return no place.

        Two runs that each waited with a part of what they need could block each other for good.
        """
        if self._sampler_gpus and self._kept.has_some:
            with suppress(OutageError):
                return self._reserve(stack, gpus, _PATIENCE_SECONDS)
            self._kept.close()
        return []

    def _reserve(self, stack: ExitStack, gpus: list[int], seconds: float | None = None) -> Places:
        assert self._cluster
        return stack.enter_context(self._cluster.reserved([n * (self.device_type == "cuda") for n in gpus], seconds))

    @property
    def _sampler_gpus(self) -> list[int]:
        """The number of GPUs of each sampler that is one of Ray's actors."""
        sampler = self._settings.sampler
        if not self._ray or (sampler.kind == "vllm" and sampler.urls):
            return []
        return [getattr(sampler, "gpus", 1)] * self._ray.samplers

    @property
    def _variables(self) -> dict[str, str]:
        """The environment variables that keep the actors of a local Ray on loopback."""
        on_loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
        return on_loopback if self._cluster and self._cluster.is_local else {}

    def _start_samplers(self, source: Path | str, stack: ExitStack, places: Places | None = None) -> SamplerPool:
        settings, model = self._settings, self._model().model_copy(update={"sampler_width": self._config.sampler_width})
        if not self._sampler_gpus:
            pool = SamplerPool(open_replicas(source, model, settings))
            return stack.enter_context(closing(pool))
        from ratchet.tasks.engines.cluster.proxies import RayReplica

        make, is_vllm = partial(open_replica, source, model, settings), settings.sampler.kind == "vllm"
        replicas = [
            RayReplica(place, make, self._variables, model.sampler_width, is_vllm)
            for place in places or self._reserve(stack, self._sampler_gpus)
        ]
        for replica in replicas:
            replica.wait_until_open()
        return stack.enter_context(closing(SamplerPool(replicas)))


def _cluster(settings: RaySettings) -> "Cluster":
    _require("ray", "cluster")
    # Ray reads both when it is imported. Under `uv run` it would otherwise send the whole workspace to each worker.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if settings.address == "local":
        # Despite its name, this is Ray's one switch for listening on loopback only.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from ratchet.tasks.engines.cluster.connection import Cluster

    return Cluster(settings)


def _require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise RatchetError(f"These engines need {module}. Install it with: pip install 'ratchet-rl[{extra}]'")
