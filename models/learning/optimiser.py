"""Holds and updates the weights for the learner, on one device. `zero.py` does the same on several."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from ratchet.models.learning.curvature import whitenings
from ratchet.models.learning.muon import Muon
from ratchet.models.learning.predictor import Predictor
from ratchet.models.policy import Policy
from ratchet.storage.files import check_version
from ratchet.storage.versions import VERSIONS

STATE_VERSION = VERSIONS["learner.pt"]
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

    def from_all_ranks(self, value: Value) -> list[Value]: ...

    def whole(self, weights: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield each weight in full, also where this rank holds only a shard of it."""

    def save_model(self, folder: Path) -> None: ...

    def save_state(self, folder: Path) -> None: ...

    def load_state(self, folder: Path) -> None: ...


class Reference:
    """A copy of some tensors, which can stand in for them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self.take()
        self._has_moved = False

    def take(self) -> None:
        self._copies = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}
        self._has_moved = True

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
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
        return self._copies if self._has_moved else {}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in state.items():
            self._copies[name].copy_(tensor)
        self._has_moved = bool(state)


def write_state(path: Path, state: Mapping[str, object]) -> None:
    # Through a Python file, a full disk is an OSError that names its cause.
    with path.open("wb") as file:
        torch.save({"version": STATE_VERSION, **state}, file)


def read_state(path: Path) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    check_version(state, STATE_VERSION, path)
    return state


class LocalOptimiser:
    rank, ranks = 0, 1

    def __init__(self, policy: Policy, weight_decay: float, max_grad_norm: float, with_muon: bool = False) -> None:
        self.predictor = Predictor(policy)
        self.forward: torch.nn.Module = self.predictor
        self._policy, self._weights, self._max_grad_norm = policy, policy.trainable(), max_grad_norm
        self._reference = Reference(self._weights)
        self.as_reference = self._reference.swapped_in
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

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)

    def step(self, learning_rate: float) -> float:
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self._max_grad_norm)
        for rule in self._rules.values():
            rule.param_groups[0]["lr"] = learning_rate
            if norm.isfinite():
                rule.step()
            rule.zero_grad()
        return norm.item()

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
        write_state(folder / "learner.pt", {"weights": self._weights, **rules, "reference": self._reference.state()})

    @torch.no_grad()
    def load_state(self, folder: Path) -> None:
        state = read_state(folder / "learner.pt")
        for name, weight in self._weights.items():
            weight.copy_(state["weights"][name])
        self._reference.restore(state["reference"])
        for key, rule in self._rules.items():
            rule.load_state_dict(state[key])
