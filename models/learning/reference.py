"""The weights of the KL reference, which take no room on the device until a loss asks for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from ratchet.models.memory_errors import out_of_memory_as

_DOES_NOT_FIT = "The KL reference does not fit in memory. Use LoRA or more ranks, or set the method's kl to 0."


class Reference:
    """The values that some tensors had at the stage's start or at the last `take`, which can stand in for them.

    The copy waits in the host's memory, since a loss may first ask for it long after the tensors have changed. From
    then on it stays on the device.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        is_keeper: bool = True,
        broadcast: Callable[[Tensor], object] = lambda tensor: None,
        is_needed: bool = True,
    ) -> None:
        """Where ranks hold the same tensors, only the keeper has the host's copy, which `broadcast` sends on.

        Without `is_needed` no rank keeps a copy, and no loss may ask for one.
        """
        self._tensors, self._is_keeper, self._broadcast = tensors, is_keeper and is_needed, broadcast
        self._is_needed, self._is_in_use, self._is_stage_start = is_needed, False, True
        self._is_lost = False
        self._copy(tensors)

    def take(self) -> None:
        self._copy(self._tensors)
        self._is_stage_start = self._is_lost = False

    def _copy(self, values: Mapping[str, Tensor]) -> None:
        # The earlier copy is let go first, so that there are never two.
        self._copies: dict[str, Tensor] = {}
        for name, tensor in self._tensors.items() if self._is_in_use or self._is_keeper else ():
            self._copies[name] = values[name].detach().to(tensor.device if self._is_in_use else "cpu", copy=True)

    def _move_to_device(self) -> None:
        with out_of_memory_as(_DOES_NOT_FIT):
            for name, tensor in self._tensors.items():
                self._copies[name] = (
                    self._copies[name].to(tensor.device) if self._is_keeper else torch.empty_like(tensor)
                )
                self._broadcast(self._copies[name])
        self._is_in_use = True

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        if not self._is_needed:
            raise ValueError("A loss asks for the KL reference, which this learner was told not to keep.")
        if self._is_lost:
            raise ValueError("The checkpoint's KL reference is the stage's start, which this learner has let go.")
        if not self._is_in_use:
            self._move_to_device()
        own = {name: tensor.data for name, tensor in self._tensors.items()}
        for name, tensor in self._tensors.items():
            tensor.data = self._copies[name]
        try:
            yield
        finally:
            for name, tensor in self._tensors.items():
                tensor.data = own[name]

    def state(self) -> dict[str, Tensor]:
        """Return what a checkpoint must hold: nothing while this is the stage's starting model, which is reloaded."""
        return {} if self._is_stage_start else self._copies

    def restore(self, state: Mapping[str, Tensor]) -> None:
        if state:
            self._copy(state)
            self._is_stage_start = False
        # A stage may still end with such a checkpoint, since nothing is trained after it has gone back.
        self._is_lost = not (state or self._is_stage_start)
