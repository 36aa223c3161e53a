"""The learner's forward pass: from rows to what the model says of their targets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from ratchet.models.attention import fed_attention
from ratchet.models.devices import uploaded
from ratchet.models.layouts import Banded, Layout, Packed, Padded
from ratchet.models.lean_layers import Forwards, forwards_replaced, lean_forwards, plain_lora_layers
from ratchet.models.learning.pocket_pass import PocketLearningPass
from ratchet.models.learning.targets import Targets
from ratchet.models.learning.trial import NUDGE, TrialResult, adapters_awake
from ratchet.models.pocket_weights import has_pocket_passes
from ratchet.models.policy import Policy
from ratchet.models.slow_paths import passes_trial
from ratchet.training.samples import Row, text_row

MOST_LOGITS = 1 << 26
"""The most logits in one chunk. They take 256 MB, and cover some 440 targets of a vocabulary of 152,000."""


class Prediction(NamedTuple):
    """Holds the model's predictions, with one entry for each target in each tensor."""

    log_probs: Tensor
    entropy: Tensor
    """The entropy at each target, or zeros if it was not asked for."""
    divergence: Tensor
    """The divergence from the teacher at each target of a `TaughtRow`, and zeros for other rows."""
    hidden: Tensor
    likeliest: Tensor
    """For each target, the ids of as many of the likeliest tokens as were asked for, then their log-probabilities."""


class Predictor(torch.nn.Module):
    """Packs rows, and computes logits in chunks, where a trial shows that the model gives the same either way."""

    def __init__(self, policy: Policy, chooses_paths: bool = True) -> None:
        """Without `chooses_paths` it keeps to the plain paths until `choose_paths` is called."""
        super().__init__()
        self.model, self._policy = policy.model, policy
        asked = policy.settings.gradient_checkpointing
        self._recomputes = policy.device.type == "cuda" if asked is None else asked
        self.layout: Layout = Padded()
        self._head_is_last = False
        self._lean: Forwards = {}
        self._pocket_pass: PocketLearningPass | None = None
        if chooses_paths:
            self.choose_paths()

    def choose_paths(
        self,
        with_gradients: bool = False,
        on_all_ranks: Callable[[bool], bool] = bool,
        around_pass: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """Take each fast path that gives what the plain one does. `on_all_ranks` says whether it did so on them all."""

        def outcome(factor: float = 1.0) -> TrialResult:
            with torch.set_grad_enabled(with_gradients), around_pass(), self.running():
                return TrialResult.of(self._policy, lambda rows: self(rows).log_probs, factor)

        def standard() -> tuple[TrialResult, TrialResult | None]:
            return outcome(), outcome(NUDGE) if self._policy.bfloat16 else None

        def suits(otherwise: str) -> bool:
            return on_all_ranks(passes_trial(lambda: outcome().agrees_with(plain, nudged), otherwise))

        self.layout, self._head_is_last, self._lean, self._pocket_pass = Padded(), False, {}, None
        plain, nudged = standard()
        self._head_is_last = type(self.model.get_output_embeddings()) is torch.nn.Linear
        self._head_is_last = self._head_is_last and suits("its logits are made all at once")
        self.layout = Packed()
        self.layout = self.layout if suits("it trains on padded rows") else Padded()
        with adapters_awake(self.model):
            plain, nudged = standard() if plain_lora_layers(self.model) else (plain, nudged)
            self._lean = lean_forwards(self.model)
            self._lean = self._lean if self._lean and suits("it trains through the model's own layers") else {}
        if has_pocket_passes(self._policy) and isinstance(self.layout, Packed) and not self._recomputes:
            passes_trial(self._take_pocket_pass, "it trains through the model's own layers")

    @torch.no_grad()
    def _take_pocket_pass(self) -> bool:
        """Take it if it agrees. It has a trial of its own, since it gives way to the hook that the others use."""
        pocket_pass, rows = PocketLearningPass(self._policy), [text_row((2,), (3, 4, 5, 6, 7))]
        if not pocket_pass.can_run():
            return True
        with self.running():
            agrees = torch.allclose(pocket_pass(rows), self._hidden(rows), rtol=1e-3, atol=1e-3)
        self._pocket_pass = pocket_pass if agrees else None
        return agrees

    @property
    def cutter(self) -> Layout:
        """The layout to cut micro-batches with. Each row must have all its targets in one band of lengths."""
        return Banded(self.layout, self._policy.bands)

    def head_weights(self) -> list[Tensor]:
        """Return the head's weights if this module uses them directly, without calling the head."""
        return list(self.model.get_output_embeddings().parameters()) if self._head_is_last else []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap a forward pass and its backward pass in this, since the backward pass may compute the layers again."""
        with ExitStack() as stack:
            stack.enter_context(forwards_replaced(self._lean))
            if isinstance(self.layout, Packed):
                stack.enter_context(fed_attention(self._policy.config))
            if self._recomputes and torch.is_grad_enabled():
                stack.enter_context(_layers_recomputed(self.model))
            yield

    def forward(self, rows: Sequence[Row], with_entropy: bool = False, likeliest: int = 0) -> Prediction:
        vocabulary = self._policy.config.vocab_size
        if self._head_is_last:
            hidden = self._hidden(rows)
            groups = Targets.grouped(rows, vocabulary, MOST_LOGITS, blockwise=not likeliest)
            is_large = sum(group.logit_count(vocabulary) for group in groups if not group.is_blockwise) > MOST_LOGITS
            read = _recomputed(self._read) if is_large and torch.is_grad_enabled() else self._read
            parts = [
                (self._read if group.is_blockwise else read)(
                    hidden[uploaded(group.places, hidden.device)], group, with_entropy, likeliest
                )
                for group in groups
            ]
        else:
            logits, hidden = self._policy.logits_at(*self._laid_out(rows))
            groups = Targets.grouped(rows, vocabulary, MOST_LOGITS)
            parts = [one.read(one.narrow(logits[one.places], axis=1), with_entropy, likeliest) for one in groups]
        order = uploaded(np.argsort([place for group in groups for place in group.places]), hidden.device)
        # Stacked, all three carry a gradient on every rank. ZeRO-3 hangs if the ranks differ in which outputs do.
        read_out = torch.cat([torch.stack(part) for part in parts], dim=1)[:, order]
        log_probs, entropy, divergence = read_out[:3]
        return Prediction(log_probs, entropy, divergence, hidden, read_out[3:].detach().T)

    def _laid_out(self, rows: Sequence[Row]) -> tuple[Tensor, dict[str, Any]]:
        laid_out = self.layout.lay_out(rows, next(self.parameters()).device)
        return laid_out.sources, laid_out.arguments | {"use_cache": False}

    def _hidden(self, rows: Sequence[Row]) -> Tensor:
        if self._pocket_pass and isinstance(self.layout, Packed) and self._pocket_pass.can_run():
            return self._pocket_pass(rows)
        sources, arguments = self._laid_out(rows)
        with self._policy.autocast():
            states: Tensor = self.model.get_decoder()(**arguments).last_hidden_state
        return states.flatten(0, 1).index_select(0, sources)

    def _read(self, hidden: Tensor, targets: Targets, with_entropy: bool, likeliest: int) -> tuple[Tensor, ...]:
        head = self.model.get_output_embeddings()
        # The head itself is not called, since ZeRO-3 would need every rank to call it equally often.
        if targets.is_blockwise:
            return targets.read_blockwise(hidden.bfloat16() if self._policy.bfloat16 else hidden, head, with_entropy)
        bias = None if head.bias is None else targets.narrow(head.bias)
        with self._policy.autocast():
            logits = linear(hidden, targets.narrow(head.weight), bias)
        return targets.read(logits.float(), with_entropy, likeliest)


def _recomputed(function: Any) -> Any:
    return partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)


@contextmanager
def _layers_recomputed(model: torch.nn.Module) -> Iterator[None]:
    """Turn on gradient checkpointing. The model's own switch needs training mode, which would turn on dropout too."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for layer in layers:
        layer.forward = _recomputed(layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
