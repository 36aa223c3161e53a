"""Puts the sampler and the learner where the settings say: in this process, behind servers, or on Ray."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.common.errors import RatchetError
from ratchet.config.engines import RaySettings
from ratchet.config.model import ModelSettings
from ratchet.config.schema import Config
from ratchet.envs.workers.host import EnvWorker, Host
from ratchet.envs.workers.process import ProcessWorker
from ratchet.models.devices import pick_device, uses_bfloat16
from ratchet.models.embedder import TextEmbedder
from ratchet.models.factory import learner_of, open_learner, open_replica
from ratchet.models.frozen import TorchFrozenModel
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.slow_paths import announcing_to
from ratchet.training.ports import FrozenModel, Learner, Replica
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.settings import TrainSettings
from ratchet.training.weight_sync import SyncedSampler

if TYPE_CHECKING:
    from ratchet.tasks.engines.cluster.connection import Cluster

_WARN = logging.getLogger(__name__).warning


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
        self._samples_on_ray = bool(self._ray) and not getattr(config.engines.sampler, "urls", ())

    def close(self) -> None:
        self._opened.close()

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
        with ExitStack() as stack:
            with announcing_to(self._say_once):
                if self._settings.samples_from_a_copy:
                    places = self._reserve(stack, ranks=0)
                    agent = PromptedPolicy(load_codec(source, model), self._replica(stack, source, places), prompt)
                else:
                    policy = Policy.load(source, model, training=False)
                    agent = PromptedPolicy(policy.codec, TorchSampler(policy), prompt)
            yield agent

    @contextmanager
    def frozen(self, source: Path | str) -> Iterator[FrozenModel]:
        """A frozen model is always torch on one device, since it must give the probability of any token."""
        model = self._model()
        make = partial(TorchFrozenModel, source, model)
        if not self._cluster:
            with announcing_to(self._say_once), closing(make()) as frozen:
                yield frozen
            return
        from ratchet.tasks.engines.cluster.proxies import RayFrozenModel

        with self._cluster.reserved([int(self.device_type == "cuda")]) as [place], announcing_to(self._say_once):
            yield RayFrozenModel(place, make, load_codec(source, model), model.sampler_width)

    @contextmanager
    def trainee(
        self, source: Path | str, train: TrainSettings, seed: int, scratch: Path, shrink: int = 1
    ) -> Iterator[Trainee]:
        """`scratch` is a folder for weights on their way to the sampler. Micro-batches are divided by `shrink`."""
        settings, model, prompt = self._settings, self._model(shrink), self._config.prompt
        with announcing_to(self._say_once), ExitStack() as stack:
            if not settings.samples_from_a_copy:
                policy = Policy.load(source, model, seed)
                agent = PromptedPolicy(policy.codec, TorchSampler(policy), prompt)
                yield Trainee(agent, learner_of(policy, settings, train))
                return
            shutil.rmtree(scratch, ignore_errors=True)
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            codec, make_learner = load_codec(source, model), partial(open_learner, source, model, settings, train, seed)
            learner, replica = self._learner_and_replica(stack, source, make_learner)
            tolerance = settings.sync_tolerance or (0.1 if self.bfloat16 else 1e-3)
            sampler = SyncedSampler(replica, learner, codec, scratch, tolerance)
            yield Trainee(PromptedPolicy(codec, sampler, prompt), learner, sampler.frozen if settings.overlap else None)

    def _model(self, shrink: int = 1) -> ModelSettings:
        model = self._config.model
        placed = {"device": self.device_type} if self._ray else {}
        return model.model_copy(update=placed | {"microbatch_tokens": max(model.microbatch_tokens // shrink, 1)})

    def _learner_and_replica(
        self, stack: ExitStack, source: Path | str, make_learner: Callable[[], Learner]
    ) -> tuple[Learner, Replica]:
        if not self._cluster:
            # vLLM first, since it wants its share of the GPU to be free.
            replica = self._replica(stack, source, [])
            return make_learner(), replica
        from ratchet.tasks.engines.cluster.proxies import RayLearner

        ranks = getattr(self._settings.learner, "ranks", 1)
        places, variables = self._reserve(stack, ranks), {"DS_ACCELERATOR": self.device_type}
        if self._cluster.is_local:
            variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        learner = RayLearner(places[:ranks], make_learner, variables)
        replica = self._replica(stack, source, places[ranks:])
        learner.wait_until_open()
        return learner, replica

    def _reserve(self, stack: ExitStack, ranks: int) -> list[dict[str, object]]:
        if not self._cluster:
            return []
        samplers = [getattr(self._settings.sampler, "gpus", 1)] * self._cluster.settings.samplers * self._samples_on_ray
        gpus = [count if self.device_type == "cuda" else 0 for count in [1] * ranks + samplers]
        return stack.enter_context(self._cluster.reserved(gpus)) if gpus else []

    def _replica(self, stack: ExitStack, source: Path | str, places: list[dict[str, object]]) -> Replica:
        make = partial(open_replica, source, self._model(), self._settings)
        if not places:
            return stack.enter_context(closing(make()))
        from ratchet.tasks.engines.cluster.proxies import RaySamplers

        return RaySamplers(places, make, self._config.model.sampler_width)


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
