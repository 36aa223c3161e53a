"""A copy of the trained weights at one moment, towards which they can later be moved back."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor


class MarkedWeights:
    """The copy stays in the host's memory, and passes through the device one tensor at a time."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        is_keeper: bool = True,
        broadcast: Callable[[Tensor], object] = lambda tensor: None,
    ) -> None:
        """Where ranks hold the same tensors, only the keeper has the copy, and `broadcast` sends its results on."""
        self._tensors, self._is_keeper, self._broadcast = tensors, is_keeper, broadcast
        self._copies: dict[str, Tensor] = {}

    def take(self) -> None:
        self.restore(self._tensors)

    @torch.no_grad()
    def blend(self, share: float) -> None:
        """Set each tensor to `share` of its present value, and the rest of its marked one."""
        if self._is_keeper and not self._copies:
            raise ValueError("The weights cannot be blended, since none were marked.")
        for name, tensor in self._tensors.items():
            if self._is_keeper:
                tensor.lerp_(self._copies[name].to(tensor.device), 1 - share)
            self._broadcast(tensor)

    def state(self) -> dict[str, Tensor]:
        return self._copies

    def restore(self, state: Mapping[str, Tensor]) -> None:
        # The earlier copy is let go first, so that there are never two.
        self._copies = {}
        if self._is_keeper:
            self._copies = {name: value.detach().to("cpu", copy=True) for name, value in state.items()}
