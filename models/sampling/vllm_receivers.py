"""The engines that receive one weight transfer, as the single client that vLLM's sender expects."""

import base64
import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import accumulate
from typing import Any

from ratchet.training.ports import Inlet


class Receivers:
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
