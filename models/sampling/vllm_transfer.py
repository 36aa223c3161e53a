"""The learner's end of vLLM's weight transfer: CUDA IPC to an engine on its own GPU, and NCCL to engines on others."""

import base64
import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from itertools import accumulate
from typing import Any

from torch import Tensor
from vllm.distributed.weight_transfer import ParamMeta, WeightSource, WeightTransferTrainerFactory
from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo
from vllm.utils.network_utils import get_ip, get_open_port

from ratchet.training.ports import Inlet

Named = Iterable[tuple[str, Tensor]]
# vLLM's default is 1 GB, and both ends of NCCL hold two such buffers outside the engine's share of memory.
_BUFFER_BYTES = 256 << 20


def transfer(inlets: Sequence[Inlet], blanks: Named, weights: Named) -> None:
    """Send `weights` to all the engines at once. `blanks` gives their names, shapes and types beforehand."""
    packing = {"rank": 0, "packed": True, "packed_buffer_size_bytes": _BUFFER_BYTES}
    if inlets[0].backend == "ipc":
        ends = IPCTrainerInitInfo(**packing)
    else:
        size = 1 + sum(inlet.workers for inlet in inlets)
        ends = NCCLTrainerInitInfo(master_address=get_ip(), master_port=get_open_port(), world_size=size, **packing)
    # The group lasts for one transfer, so that no engine is ever left in a group whose learner is gone.
    sender = WeightTransferTrainerFactory.trainer_init(ends, client=_Client(inlets), source=_Source(blanks, weights))
    try:
        sender.send_weights()
    finally:
        sender.shutdown()


class _Source(WeightSource):  # type: ignore[misc]
    def __init__(self, blanks: Named, weights: Named) -> None:
        self._blanks, self._weights = blanks, weights

    @cached_property
    def metadata(self) -> list[ParamMeta]:
        return [ParamMeta(name, blank.dtype, tuple(blank.shape)) for name, blank in self._blanks]

    def iter_full(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, weight.contiguous()) for name, weight in self._weights)


class _Client:
    """vLLM's own clients give every engine the same ranks, and so serve only one."""

    def __init__(self, inlets: Sequence[Inlet]) -> None:
        self._inlets = inlets

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        infos = [init_info]
        if "rank_offset" in init_info:
            offsets = accumulate((inlet.workers for inlet in self._inlets[:-1]), initial=init_info["rank_offset"])
            infos = [init_info | {"rank_offset": offset} for offset in offsets]
        self._call("init_weight_transfer_engine", [{"init_info": info} for info in infos])

    def start_weight_update(self) -> None:
        self._call("start_weight_update", [{}] * len(self._inlets))

    def update_weights(self, update_info: dict[str, Any]) -> None:
        info = dict(update_info)
        if "ipc_handles" in info:
            info["ipc_handles_pickled"] = base64.b64encode(pickle.dumps(info.pop("ipc_handles"))).decode()
        self._call("update_weights", [{"update_info": info}] * len(self._inlets))

    def finish_weight_update(self) -> None:
        self._call("finish_weight_update", [{}] * len(self._inlets))

    def _call(self, method: str, arguments: Sequence[dict[str, Any]]) -> None:
        """Call all the engines at the same time, since each waits for the others in NCCL."""
        threads = ThreadPoolExecutor(len(self._inlets))
        calls = [threads.submit(one.call, method, own) for one, own in zip(self._inlets, arguments, strict=True)]
        threads.shutdown(wait=False)
        for call in as_completed(calls):
            call.result()
