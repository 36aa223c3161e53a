"""Holds and updates the weights for the learner, on one device. `zero.py` does the same on several."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from ratchet.models.learning.consolidation import Consolidation
from ratchet.models.learning.curvature import whitenings
from ratchet.models.learning.marked_weights import MarkedWeights
from ratchet.models.learning.muon import Muon
from ratchet.models.learning.predictor import Predictor
from ratchet.models.learning.reference import Reference
from ratchet.models.learning.state_files import StateWriter, read_state, versioned
from ratchet.models.policy import Policy

Value = TypeVar("Value")


class Optimiser(Protocol):
    """Holds the weights and updates them. Every rank must make the same calls in the same order."""

    rank: int
    ranks: int
    predictor: Predictor
    forward: torch.nn.Module
    """The module to call for a forward pass: the predictor, or the DeepSpeed engine around it."""

    def backward(self, loss: Tensor) -> None:
        """Add the loss's gradient. The gradients of all ranks are summed."""

    def step(self, learning_rate: float) -> float:
        """Returns the gradient's norm. If that is not finite, the gradient is dropped and nothing changes."""

    def as_reference(self) -> Any:
        """Return a context within which the model has the weights of the KL reference."""

    def start_afresh(self) -> None: ...

    def mark_weights(self) -> None: ...

    def blend_with_marked(self, share: float) -> None: ...

    def from_all_ranks(self, value: Value) -> list[Value]: ...

    def whole(self, weights: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield each weight in full, also where this rank holds only a shard of it."""

    def save_model(self, folder: Path) -> None: ...

    def save_state(self, folder: Path) -> None:
        """Start to write the state as it is now. Training may go on at once."""

    def wait_until_saved(self) -> None: ...

    def load_state(self, folder: Path) -> None: ...


class LocalOptimiser:
    rank, ranks = 0, 1

    def __init__(
        self,
        policy: Policy,
        weight_decay: float,
        max_grad_norm: float,
        with_muon: bool = False,
        with_reference: bool = True,
    ) -> None:
        self.predictor = Predictor(policy, chooses_paths=False)
        self.predictor.choose_paths(with_gradients=True)
        self.forward: torch.nn.Module = self.predictor
        self._policy, self._weights, self._max_grad_norm = policy, policy.trainable(), max_grad_norm
        self._reference, self._writer = Reference(self._weights, is_needed=with_reference), StateWriter()
        self.as_reference = self._reference.swapped_in
        self._marked = MarkedWeights(self._weights)
        self.mark_weights, self.blend_with_marked = self._marked.take, self._marked.blend
        self.consolidation: Consolidation | None = None
        matrices = policy.layer_matrices() if with_muon else {}
        # Each optimiser is kept under the key that it has in the saved state.
        self._rules: dict[str, torch.optim.Optimizer] = {}
        if others := [weight for name, weight in self._weights.items() if name not in matrices]:
            self._rules["optimiser"] = torch.optim.AdamW(others, weight_decay=weight_decay, fused=True)
        if matrices:
            self._rules["muon"] = Muon(matrices.values(), weight_decay)

    def steer(self, run: Callable[[], None]) -> None:
        """Muon's updates will avoid what would change the predictions that `run` takes the gradient of."""
        muon, matrices = self._rules["muon"], set(self._policy.layer_matrices().values())
        assert isinstance(muon, Muon)
        modules = self._policy.model.named_modules()
        layers = {name: one for name, one in modules if isinstance(one, torch.nn.Linear) and one.weight in matrices}
        for name, (left, right) in whitenings(layers, run).items():
            muon.steer(layers[name].weight, left, right)
        self._policy.model.zero_grad()

    def consolidate(self, coefficient: float, row_factors: Iterable[float]) -> None:
        # An earlier penalty is let go first, so that there are never two.
        self.consolidation = None
        self.consolidation = Consolidation.measured(self._weights, coefficient, row_factors)

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)

    def step(self, learning_rate: float) -> float:
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self._max_grad_norm).item()
        for rule in self._rules.values():
            rule.param_groups[0]["lr"] = learning_rate
            if math.isfinite(norm):
                rule.step()
            rule.zero_grad()
        return norm

    def start_afresh(self) -> None:
        self._reference.take()
        for rule in self._rules.values():
            # Steering says what matters to the base, which a fresh start does not change.
            for state in rule.state.values():
                for key in state.keys() - {"left", "right"}:
                    del state[key]

    def from_all_ranks(self, value: Value) -> list[Value]:
        return [value]

    def whole(self, weights: Iterable[Tensor]) -> Iterator[Tensor]:
        return (weight.detach() for weight in weights)

    def save_model(self, folder: Path) -> None:
        self._policy.save(folder)

    def save_state(self, folder: Path) -> None:
        rules = {key: rule.state_dict() for key, rule in self._rules.items()}
        state = versioned({"weights": self._weights, **rules, "reference": self._reference.state()})
        state |= {"marked": self._marked.state(), "consolidation": self.consolidation and self.consolidation.state()}
        self._writer.start(folder, {folder / "learner.pt": state})

    def wait_until_saved(self) -> None:
        self._writer.wait()

    @torch.no_grad()
    def load_state(self, folder: Path) -> None:
        state = read_state(folder / "learner.pt")
        self._reference.restore(state["reference"])
        self._marked.restore(state.get("marked", {}))
        self.consolidation = None
        if penalty := state.get("consolidation"):
            self.consolidation = Consolidation.restored(self._weights, penalty)
        for name, weight in self._weights.items():
            weight.copy_(state["weights"][name])
        for key, rule in self._rules.items():
            rule.load_state_dict(state[key])
