"""Opens the learner or the sampler that the settings name, in whichever process is to hold it."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ratchet.config.engines import EngineSettings
from ratchet.config.model import ModelSettings
from ratchet.models.devices import pick_device
from ratchet.models.learning.optimiser import LocalOptimiser
from ratchet.models.policy import Policy
from ratchet.models.sampling.replica import TorchReplica
from ratchet.models.sending import TorchSendingLearner
from ratchet.training.ports import Replica
from ratchet.training.settings import TrainSettings


def learner_of(
    policy: Policy, engines: EngineSettings, train: TrainSettings, with_reference: bool = True
) -> TorchSendingLearner:
    """Without `with_reference` the learner keeps no KL reference, which saves a copy of the trained weights."""
    learner = partial(
        TorchSendingLearner,
        policy,
        train.weight_decay,
        train.max_grad_norm,
        engines.importance_cap,
        not engines.samples_from_a_copy,
    )
    if engines.learner.kind == "torch":
        return learner(partial(LocalOptimiser, with_muon=train.optimiser == "muon", with_reference=with_reference))
    from ratchet.models.learning.zero import ZeroOptimiser, join_ranks

    join_ranks(pick_device(policy.settings.device))
    return learner(partial(ZeroOptimiser, engines.learner, with_reference=with_reference))


def open_learner(
    source: Path | str,
    model: ModelSettings,
    engines: EngineSettings,
    train: TrainSettings,
    seed: int,
    with_reference: bool = True,
) -> TorchSendingLearner:
    is_sharded = engines.learner.kind == "deepspeed" and engines.learner.zero == 3
    return learner_of(Policy.load(source, model, seed, on_device=not is_sharded), engines, train, with_reference)


def open_replica(source: Path | str, model: ModelSettings, engines: EngineSettings) -> Replica:
    if engines.sampler.kind == "torch":
        return TorchReplica(source, model)
    from ratchet.models.sampling.vllm_sampler import open_vllm

    return open_vllm(source, model, engines.sampler, shares_gpu=engines.ray is None)


def open_replicas(source: Path | str, model: ModelSettings, engines: EngineSettings) -> list[Replica]:
    """Open a replica for each server that the settings name, or else the only one."""
    if not (urls := getattr(engines.sampler, "urls", ())):
        return [open_replica(source, model, engines)]
    alone = [
        engines.model_copy(update={"sampler": engines.sampler.model_copy(update={"urls": (url,)})}) for url in urls
    ]
    with ExitStack() as unless_all_open:
        replicas = []
        for settings in alone:
            replicas.append(open_replica(source, model, settings))
            unless_all_open.callback(replicas[-1].close)
        unless_all_open.pop_all()
    return replicas
