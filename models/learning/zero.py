"""The learner's weights, gradients and optimiser, sharded over several processes by DeepSpeed's ZeRO."""

import math
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed
from deepspeed.runtime.checkpoint_engine.torch_checkpoint_engine import TorchCheckpointEngine
from deepspeed.runtime.fp16.loss_scaler import LossScaleConfig, LossScaleProfile, LossScaler
from deepspeed.runtime.zero.config import ZeroStageEnum
from deepspeed.runtime.zero.partition_parameters import unregister_external_parameter
from deepspeed.utils.tensor_fragment import fragment_address
from torch import Tensor

from ratchet.common.errors import RatchetError
from ratchet.config.engines import ZERO_GATHERED_WEIGHTS, DeepSpeedSettings
from ratchet.models.learning.marked_weights import MarkedWeights
from ratchet.models.learning.optimiser import Value
from ratchet.models.learning.predictor import Predictor
from ratchet.models.learning.reference import Reference
from ratchet.models.learning.state_files import StateWriter, read_state, versioned
from ratchet.models.policy import Policy

_TAG = "zero"


def join_ranks(device: torch.device) -> None:
    """Join the other ranks, as RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT in the environment say."""
    if device.type == "cpu":
        # Ranks on a CPU are a rehearsal, for which gloo will do. The alternative takes a C++ compiler and a minute.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed("gloo" if device.type == "cpu" else "nccl", auto_mpi_discovery=False, verbose=False)


class TensorsOnly(TorchCheckpointEngine):  # type: ignore[misc]
    """Reads checkpoints as tensors only. DeepSpeed's own reader would run any code that a checkpoint holds."""

    def __init__(self) -> None:
        super().__init__()
        self.to_write: dict[Path, object] = {}

    def save(self, state_dict: object, path: str) -> None:
        """Only note what is to be written, so that it can be written while training goes on."""
        self.to_write[Path(path)] = state_dict

    def load(self, path: str, map_location: object = None) -> Any:
        plain_data = [LossScaler, LossScaleConfig, LossScaleProfile, ZeroStageEnum, fragment_address]
        with torch.serialization.safe_globals(plain_data):
            return torch.load(path, map_location="cpu", weights_only=True)


class ZeroOptimiser:
    def __init__(
        self,
        settings: DeepSpeedSettings,
        policy: Policy,
        weight_decay: float,
        max_grad_norm: float,
        with_reference: bool = True,
    ) -> None:
        self.rank, self.ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self._policy, self._shards_weights = policy, settings.zero == 3
        self.predictor = Predictor(policy, chooses_paths=False)
        config = _configuration(settings, max_grad_norm, sum(map(torch.numel, policy.trainable().values())))
        if self._shards_weights:
            self._shard_weights(config)
        else:
            self.predictor.choose_paths(True, self._on_all_ranks)
        self._adam = torch.optim.AdamW(policy.trainable().values(), weight_decay=weight_decay, fused=True)
        self._engine = deepspeed.initialize(model=self.predictor, optimizer=self._adam, config=config)[0]
        self._engine.checkpoint_engine = self._files = TensorsOnly()
        self.forward: torch.nn.Module = self._engine
        weights: dict[str, Any] = policy.trainable()
        if self._shards_weights:
            self.predictor.choose_paths(True, self._on_all_ranks, self._trial_pass)
            for weight in self.predictor.head_weights():
                deepspeed.zero.register_external_parameter(self.predictor, weight)
            shards = {name: weight.ds_tensor for name, weight in weights.items()}
            self._reference, self._marked = Reference(shards, is_needed=with_reference), MarkedWeights(shards)
        else:
            is_keeper, broadcast = self.rank == 0, partial(torch.distributed.broadcast, src=0)
            self._reference = Reference(weights, is_keeper, broadcast, with_reference)
            self._marked = MarkedWeights(weights, is_keeper, broadcast)
        host = socket.gethostname()
        self._writer = StateWriter(self.rank, self.ranks, self.from_all_ranks(host).count(host))

    def _shard_weights(self, config: dict[str, Any]) -> None:
        """Give every rank its shard of the first rank's weights, and all of its buffers. The others have read none."""
        model = self._policy.model
        tensors: dict[str, Tensor] = dict(model.named_parameters()) | dict(model.named_buffers())
        described = self.from_all_ranks([(name, tuple(one.shape), one.dtype) for name, one in tensors.items()])
        if any([entry[:2] for entry in own] != [entry[:2] for entry in described[0]] for own in described):
            raise RatchetError(
                "The model's weights are not those that its config.json describes, so ZeRO-3 cannot shard them. Check "
                "tie_word_embeddings there, or set engines.learner.zero to 2."
            )
        for name, _, dtype in described[0]:
            # Loading keeps some weights of some models in float32, which building them does not.
            tensors[name].data = tensors[name].data.to(dtype)
        # Moves each weight to the device and cuts it up before the next, so that the whole need never fit there.
        deepspeed.zero.Init(module=self.predictor, config_dict_or_path=config, dtype=torch.float32)
        # DeepSpeed neither moves nor sends the buffers of a model that is sharded already.
        for buffer in model.buffers():
            buffer.data = buffer.data.to(self._policy.device).contiguous()
            torch.distributed.broadcast(buffer, src=0)

    @contextmanager
    def _trial_pass(self) -> Iterator[None]:
        """Leave nothing behind of a pass of the trial, which the model may break off half way."""
        head = self.predictor.head_weights()
        for weight in head:
            deepspeed.zero.register_external_parameter(self.predictor, weight)
        try:
            yield
        finally:
            self._drop_gathered_weights()
            # DeepSpeed prefetches by the order in which earlier passes used the weights, and each path has its own.
            coordinator = self._engine.optimizer.parameter_offload.get_param_coordinator()
            if not coordinator.is_invalid_trace():
                coordinator._invalidate_trace()
            for weight in head:
                unregister_external_parameter(self.predictor, weight)

    def _on_all_ranks(self, holds: bool) -> bool:
        return all(self.from_all_ranks(holds))

    def backward(self, loss: Tensor) -> None:
        # DeepSpeed takes the mean over the ranks.
        self._engine.backward(loss * self.ranks)

    def step(self, learning_rate: float) -> float:
        for group in self._adam.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        return float(self._engine.get_global_grad_norm()) if self._engine.was_step_applied() else math.inf

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        self._drop_gathered_weights()
        with self._reference.swapped_in():
            yield
            self._drop_gathered_weights()

    def _drop_gathered_weights(self) -> None:
        if self._shards_weights:
            self._engine.optimizer.empty_partition_cache()

    def start_afresh(self) -> None:
        self._reference.take()
        self._adam.state.clear()

    def mark_weights(self) -> None:
        self._marked.take()

    def blend_with_marked(self, share: float) -> None:
        self._drop_gathered_weights()
        self._marked.blend(share)
        # ZeRO steps a copy of its shard of the weights, which would otherwise undo this at the next step.
        self._engine.optimizer.refresh_fp32_params()

    def from_all_ranks(self, value: Value) -> list[Value]:
        values = [value] * self.ranks
        torch.distributed.all_gather_object(values, value)
        return values

    def whole(self, weights: Iterable[Tensor]) -> Iterator[Tensor]:
        for weight in weights:
            with deepspeed.zero.GatheredParameters([weight], enabled=self._shards_weights):
                yield weight.detach()

    def save_model(self, folder: Path) -> None:
        weights = self._policy.saved_weights()
        named = zip(weights, self.whole(weights.values()), strict=True)
        whole = {name: weight.to("cpu", copy=True) for name, weight in named if self.rank == 0}
        if self.rank == 0:
            self._policy.save(folder, whole)

    def save_state(self, folder: Path) -> None:
        self._drop_gathered_weights()
        self._engine.save_checkpoint(str(folder), _TAG, save_latest=False, exclude_frozen_parameters=True)
        states, self._files.to_write = self._files.to_write, {}
        if self._shards_weights or self.rank == 0:
            copies = {"reference": self._reference.state(), "marked": self._marked.state()}
            states[self._own_file(folder)] = versioned(copies)
        self._writer.start(folder, states)

    def wait_until_saved(self) -> None:
        self._writer.wait()

    def load_state(self, folder: Path) -> None:
        copies = read_state(self._own_file(folder), mapped=True)
        self._reference.restore(copies["reference"])
        self._marked.restore(copies.get("marked", {}))
        self._drop_gathered_weights()
        # The frozen weights were left out.
        self._engine.load_checkpoint(str(folder), _TAG, load_module_strict=False)

    def _own_file(self, folder: Path) -> Path:
        return folder / f"reference-{self.rank if self._shards_weights else 0}.pt"


def _configuration(settings: DeepSpeedSettings, max_grad_norm: float, trained: int) -> dict[str, Any]:
    """Configure DeepSpeed without bf16: the trained weights stay float32, and the policy's autocast sets precision."""
    zero: dict[str, Any] = {"stage": settings.zero, "overlap_comm": False}
    # The size is in elements. DeepSpeed's defaults would take 2 GB for each bucket, however small the model.
    zero |= dict.fromkeys(["reduce_bucket_size", "allgather_bucket_size"], min(max(trained // 8, 1024), 50_000_000))
    # By default 4 GB of weights would stay gathered.
    zero |= dict.fromkeys(["stage3_max_live_parameters", "stage3_max_reuse_distance"], ZERO_GATHERED_WEIGHTS)
    if settings.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_micro_batch_size_per_gpu": 1,
        # The number of micro-batches differs from one step to the next.
        "managed_gradient_accumulation": False,
        "gradient_clipping": max_grad_norm,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": zero,
    }
