"""The learner's end of vLLM's weight transfer: CUDA IPC to an engine on its own GPU, and NCCL to engines on others."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from torch import Tensor
from vllm.distributed.weight_transfer import ParamMeta, WeightSource, WeightTransferTrainerFactory
from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo
from vllm.utils.network_utils import get_ip, get_open_port

from ratchet.models.sampling.vllm_receivers import Receivers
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
    source = _Source(blanks, weights)
    # Each transfer makes a new group, so that no engine has to rejoin one whose learner is gone.
    sender = WeightTransferTrainerFactory.trainer_init(ends, client=Receivers(inlets), source=source)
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
