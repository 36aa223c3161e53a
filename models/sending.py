"""A learner that gives its weights to samplers elsewhere, in the precision that they compute in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.training.ports import Inlet


class TorchSendingLearner(TorchLearner):
    def __init__(self, policy: Policy, *arguments: Any) -> None:
        super().__init__(policy, *arguments)
        self.trains_adapter = policy.settings.lora is not None
        self._sent_policy, self._sent_dtype = policy, torch.bfloat16 if policy.bfloat16 else torch.float32

    def write_weights(self, folder: Path) -> None:
        def write(shapes: Mapping[str, torch.Size], weights: Iterator[Tensor]) -> None:
            copies = (weight.to("cpu", self._sent_dtype, copy=True) for weight in weights)
            self._sent_policy.save(folder, dict(zip(shapes, copies, strict=True)))

        self.send_weights(write)

    def stream_weights(self, inlets: Sequence[Inlet]) -> None:
        from ratchet.models.sampling.vllm_transfer import transfer

        def stream(shapes: Mapping[str, torch.Size], weights: Iterator[Tensor]) -> None:
            blanks = (torch.empty(shape, device="meta") for shape in shapes.values())
            with torch.cuda.device(self._sent_policy.device):
                transfer(inlets, self.as_checkpoint(shapes, blanks), self.as_checkpoint(shapes, weights))

        self.send_weights(stream)

    def as_checkpoint(self, names: Iterable[str], weights: Iterator[Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Yield what a saved model's files would hold, which is what vLLM reads. A tied head is not among it.

        transformers renames, splits and joins weights as it loads them. That is undone one layer at a time.
        """
        model, device = self._sent_policy.model, self._sent_policy.device
        for _, layer in groupby(zip(names, weights, strict=True), lambda named: _layer_of(named[0])):
            copies = {name: weight.to(self._sent_dtype, copy=True) for name, weight in layer}
            yield from revert_weight_conversion(model, copies).items()
        parameters = dict(model.named_parameters(remove_duplicate=False))
        buffers = {name: one.to(device) for name, one in model.state_dict().items() if name not in parameters}
        yield from revert_weight_conversion(model, buffers).items()


def _layer_of(name: str) -> list[str]:
    """Return the parts of a name up to its first number, or all of them."""
    parts = name.split(".")
    return next((parts[: place + 1] for place, part in enumerate(parts) if part.isdecimal()), parts)
