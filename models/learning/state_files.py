"""Writes the learner's state while training goes on, and reads it back."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ratchet.models.learning.host_memory import free_host_bytes
from ratchet.storage.files import check_version
from ratchet.storage.versions import VERSIONS
from ratchet.storage.write_marks import WriteMark

STATE_VERSION = VERSIONS["learner.pt"]
_MOST_OF_FREE_MEMORY = 0.5
"""The share of the host's free memory that copies may take. The rest is left for the rollouts that run meanwhile."""


def versioned(state: Mapping[str, object]) -> dict[str, object]:
    return {"version": STATE_VERSION, **state}


def read_state(path: Path, mapped: bool = False) -> dict[str, Any]:
    """If the file is `mapped`, only the tensors that are used are read, and they must be copied to be kept."""
    state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    check_version(state, STATE_VERSION, path)
    return state


class StateWriter:
    def __init__(self, rank: int = 0, ranks: int = 1, ranks_on_host: int = 1) -> None:
        self._rank, self._ranks, self._ranks_on_host = rank, ranks, ranks_on_host
        self._writing: Future[None] | None = None

    def start(self, folder: Path, states: Mapping[Path, object]) -> None:
        """Write each state to its file from a copy on the host. If there is no room for one, write before returning."""
        self.wait()
        mark, tensors = WriteMark(folder, self._rank, self._ranks), list(_tensors_in(states))
        distinct = {_identity(tensor): tensor for tensor in tensors}
        size = sum(tensor.numel() * tensor.element_size() for tensor in distinct.values())
        if size * self._ranks_on_host > _MOST_OF_FREE_MEMORY * free_host_bytes():
            # torch.save brings one tensor at a time to the host.
            _write(dict(states), mark)
            return
        copies = {key: tensor.detach().to("cpu", copy=True) for key, tensor in distinct.items()}
        # deepcopy takes whatever its memo lists as already copied.
        copied = deepcopy(dict(states), {id(tensor): copies[_identity(tensor)] for tensor in tensors})
        thread = ThreadPoolExecutor(1, "state-writer")
        self._writing = thread.submit(_write, copied, mark)
        thread.shutdown(wait=False)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def _write(states: dict[Path, object], mark: WriteMark) -> None:
    with mark.reporting():
        for path in list(states):
            # Through a Python file, a full disk is an OSError that names its cause.
            with path.open("wb") as file:
                torch.save(states.pop(path), file)


def _tensors_in(state: object) -> Iterator[Tensor]:
    if isinstance(state, Tensor):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for part in state.values() if isinstance(state, Mapping) else state:
            yield from _tensors_in(part)


def _identity(tensor: Tensor) -> object:
    """Tied weights are separate objects over the same memory, and are copied and written once."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
