"""The weights of the KL reference, which take no room on the device until a loss asks for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from ratchet.models.memory_errors import out_of_memory_as

_DOES_NOT_FIT = "The KL reference does not fit in memory. Use LoRA or more ranks, or set the method's kl to 0."


class Reference:
    """The values that some tensors had at the stage's start or at the last `take`, which can stand in for them.

    Until the tensors first change, they are their own reference. If nothing has asked for it by then, it is copied to
    the host, since a later step may still ask. Once it has been asked for, it stays on the device.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        is_keeper: bool = True,
        broadcast: Callable[[Tensor], object] = lambda tensor: None,
    ) -> None:
        """Of ranks with the same tensors only one is the keeper of the host's copy, which `broadcast` hands round."""
        self._tensors, self._is_keeper, self._broadcast = tensors, is_keeper, broadcast
        self._copies: dict[str, Tensor] | None = None
        self._is_in_use = False
        self._is_stage_start = True

    def take(self) -> None:
        self._copies, self._is_stage_start = None, False

    def preserve(self) -> None:
        """Call this before anything changes the tensors."""
        if self._copies is None:
            self._copy(self._tensors)

    def _copy(self, values: Mapping[str, Tensor]) -> None:
        with out_of_memory_as(_DOES_NOT_FIT):
            self._copies = {
                name: values[name].detach().to(tensor.device if self._is_in_use else "cpu", copy=True)
                for name, tensor in self._tensors.items()
                if self._is_in_use or self._is_keeper
            }

    def _on_device(self) -> dict[str, Tensor]:
        if self._copies is not None and not self._is_in_use:
            with out_of_memory_as(_DOES_NOT_FIT):
                for name, tensor in self._tensors.items():
                    own = self._copies[name].to(tensor.device) if self._is_keeper else torch.empty_like(tensor)
                    self._broadcast(own)
                    self._copies[name] = own
        self._is_in_use = True
        self.preserve()
        assert self._copies is not None
        return self._copies

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        copies, own = self._on_device(), {name: tensor.data for name, tensor in self._tensors.items()}
        for name, tensor in self._tensors.items():
            tensor.data = copies[name]
        try:
            yield
        finally:
            for name, tensor in self._tensors.items():
                tensor.data = own[name]

    def state(self) -> dict[str, Tensor]:
        """Return what a checkpoint must hold: nothing while this is the stage's starting model, which is reloaded."""
        if self._is_stage_start:
            return {}
        return {name: one.detach() for name, one in (self._tensors if self._copies is None else self._copies).items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Call this before the checkpoint's weights are loaded."""
        if state:
            self.take()
            self._copy(state)
        elif self._is_stage_start:
            self.preserve()
        else:
            raise ValueError("The checkpoint's KL reference is the stage's start, which this learner has let go.")
