"""Muon (Jordan et al., 2024): momentum whose update to each matrix has all its singular values brought near 1.

torch's own always works in bfloat16, which most CPUs only emulate, at several times the cost of the rest of a step.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# This equals the decay of AdamW's first moment. The published 0.95 is meant for runs of thousands of steps.
_MOMENTUM = 0.9
# An odd polynomial that is steep at zero, so that five rounds of it lift even small singular values.
_LINEAR, _CUBIC, _QUINTIC, _ROUNDS = 3.4445, -4.7750, 2.0315, 5
# AdamW's update usually has this root mean square (Liu et al., 2025), so the two can take like learning rates.
_ADAMW_SIZE = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    def steer(self, matrix: Tensor, left: Tensor, right: Tensor) -> None:
        """Orthogonalise the matrix's later updates in the coordinates that the symmetric `left` and `right` give."""
        self.state[matrix] |= {"left": left, "right": right}

    @torch.no_grad()
    def step(self, closure: None = None) -> Any:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in (one for one in group["params"] if one.grad is not None):
            state = self.state[matrix]
            state["momentum"] = _MOMENTUM * state.get("momentum", 0) + matrix.grad
            ahead = matrix.grad + _MOMENTUM * state["momentum"]
            if "left" in state:
                direction = state["left"] @ _orthogonalised(state["left"] @ ahead @ state["right"]) @ state["right"]
            else:
                direction = _orthogonalised(ahead)
            size = _ADAMW_SIZE * max(matrix.shape) ** 0.5
            matrix -= group["lr"] * (size * direction + group["weight_decay"] * matrix)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > len(matrix.T):
        return _orthogonalised(matrix.T).T
    result: Tensor = matrix / matrix.norm().clamp(min=1e-12)
    with torch.autocast(matrix.device.type, torch.bfloat16, enabled=matrix.is_cuda):
        for _ in range(_ROUNDS):
            square = result @ result.T
            result = _LINEAR * result + (_CUBIC * square + _QUINTIC * square @ square) @ result
    return result
