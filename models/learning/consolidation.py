"""A quadratic penalty that holds each weight near an earlier value, by how much some predictions depend on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ratchet.models.memory_errors import out_of_memory_as

PENALTY_DOES_NOT_FIT = (
    "The Fisher information and the weights that it holds on to do not fit in memory. Use LoRA, or another kind of "
    "retention."
)


@dataclass(frozen=True)
class Consolidation:
    """The penalty is coefficient · ½ Σ fisher · (weight − centre)². It has only the weights that got a gradient."""

    weights: Mapping[str, Tensor]
    coefficient: float
    fisher: dict[str, Tensor]
    centre: dict[str, Tensor]

    @classmethod
    def measured(cls, weights: Mapping[str, Tensor], coefficient: float, row_factors: Iterable[float]) -> Self:
        """As `row_factors` yields, the weights hold one row's gradient, whose square counts with that factor."""
        fisher: dict[str, Tensor] = {}
        for factor in row_factors:
            for name, weight in weights.items():
                if weight.grad is not None:
                    if name not in fisher:
                        fisher[name] = torch.zeros_like(weight)
                    fisher[name].addcmul_(weight.grad, weight.grad, value=factor)
                    weight.grad = None
        return cls(weights, coefficient, fisher, {name: weights[name].detach().clone() for name in fisher})

    @torch.no_grad()
    def add_gradient(self) -> float:
        """Add the penalty's gradient to the weights' own, and return the penalty without its coefficient."""
        parts = []
        for name, fisher in self.fisher.items():
            weight = self.weights[name]
            change = weight - self.centre[name]
            pull = fisher * change
            parts.append(change.mul_(pull).sum())
            # An expert to which this mini-batch routed no token has no gradient yet, and is held all the same.
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            weight.grad.add_(pull, alpha=self.coefficient)
        return torch.stack(parts).sum().item() / 2 if parts else 0.0

    def state(self) -> dict[str, Any]:
        return {"coefficient": self.coefficient, "fisher": self.fisher, "centre": self.centre}

    @classmethod
    def restored(cls, weights: Mapping[str, Tensor], state: Mapping[str, Any]) -> Self:
        with out_of_memory_as(PENALTY_DOES_NOT_FIT):
            fisher, centre = (
                {name: value.to(weights[name].device) for name, value in state[part].items()}
                for part in ("fisher", "centre")
            )
        return cls(weights, state["coefficient"], fisher, centre)
