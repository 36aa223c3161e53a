import base64
import pickle
from threading import Barrier, Event

import pytest

from ratchet.models.sampling.vllm_receivers import Receivers
from ratchet.training.ports import Inlet


def test_engines_join_the_group_together_and_each_gpu_has_its_own_rank():
    group, ranks = Barrier(3, timeout=30), {}

    def engine(name, workers):
        def join(method, arguments):
            group.wait()
            first = arguments["init_info"]["rank_offset"]
            ranks[name] = list(range(first, first + workers))

        return Inlet("nccl", workers, join)

    Receivers([engine("a", 2), engine("b", 1), engine("c", 4)]).init_weight_transfer_engine({"rank_offset": 1})
    assert ranks == {"a": [1, 2], "b": [3], "c": [4, 5, 6, 7]}


def test_an_engine_that_fails_is_reported_while_another_still_waits_for_it():
    released, gave_up = Event(), []

    def fail(method, arguments):
        raise ConnectionError("gone")

    def wait(method, arguments):
        gave_up.append(not released.wait(30))

    with pytest.raises(ConnectionError, match="gone"):
        Receivers([Inlet("nccl", 1, wait), Inlet("nccl", 1, fail)]).start_weight_update()
    assert not gave_up
    released.set()


def test_cuda_handles_travel_as_text_and_the_senders_own_are_left_alone():
    calls, info = [], {"names": ["head"], "ipc_handles": [{"gpu": (1, b"\xff")}]}
    Receivers([Inlet("ipc", 1, lambda *call: calls.append(call))]).update_weights(info)
    [(method, arguments)] = calls
    sent = arguments["update_info"]
    assert (method, set(sent)) == ("update_weights", {"names", "ipc_handles_pickled"})
    assert pickle.loads(base64.b64decode(sent["ipc_handles_pickled"])) == info["ipc_handles"]
