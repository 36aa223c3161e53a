"""The plain way to sample and to train: padded batches through transformers' own `generate` and forward pass."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from ratchet.prompts.codec import Codec, Tokens
from ratchet.training.ports import Request
from ratchet.training.samples import Sample


def generate(model: Any, codec: Codec, requests: Sequence[Request], replies: Sequence[Tokens] = ()) -> list[Tokens]:
    """Sample at temperature 1 with the random numbers of Ratchet's sampler, so that both play the same episodes.

    Rounding still changes a draw now and then. With `replies`, each draw is made, and then gives way to their token.
    """
    generators, said = [random.Random(request.seed) for request in requests], list(map(iter, replies))

    def draw(_: Tensor, logits: Tensor) -> Tensor:
        cumulative = logits.softmax(-1).cumsum(-1)
        draws = cumulative.new_tensor([[1 - generator.random()] for generator in generators])
        drawn = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        chosen = drawn.new_tensor([[next(reply, codec.end)] for reply in said]) if said else drawn
        return logits.scatter(-1, chosen, torch.inf)

    prompts = [torch.tensor(request.prompt) for request in requests]
    tokens = pad_sequence(prompts, batch_first=True, padding_value=-1, padding_side="left").to(model.device)
    settings = GenerationConfig(
        max_new_tokens=max(request.max_tokens for request in requests),
        eos_token_id=sorted(codec.stops),
        pad_token_id=codec.end,
        do_sample=False,
        use_cache=True,
    )
    whole = model.generate(
        tokens.clamp(min=0), attention_mask=(tokens >= 0).long(), generation_config=settings, logits_processor=[draw]
    )
    return [_until_stop(reply, codec) for reply in whole[:, tokens.shape[1] :].tolist()]


def _until_stop(reply: list[int], codec: Codec) -> Tokens:
    return tuple(reply[: next((place + 1 for place, token in enumerate(reply) if token in codec.stops), None)])


class PaddedLearner:
    """A baseline learner for cross-entropy samples. It computes logits only where some row has a target."""

    def __init__(self, model: Any, rows_at_once: int, bfloat16: bool = False) -> None:
        self._model, self._rows_at_once, self._bfloat16 = model, rows_at_once, bfloat16
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(self._weights, fused=True)

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        [samples], total = minibatches, 0.0
        for first in range(0, len(samples), self._rows_at_once):
            loss = self._loss(samples[first : first + self._rows_at_once])
            loss.backward()
            total += loss.item()
        norm = torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        return {"loss/total": total, "gradient_norm": norm.item()}

    def _loss(self, samples: Sequence[Sample]) -> Tensor:
        tokens = pad_sequence([torch.tensor(sample.row.tokens) for sample in samples], batch_first=True)
        weights = torch.zeros(tokens.shape)
        for number, sample in enumerate(samples):
            [term] = sample.terms
            weights[number, list(sample.row.positions)] = torch.tensor(term.weights) / term.normaliser
        tokens, weights = tokens.to(self._model.device), weights.to(self._model.device)
        columns = weights.any(0).nonzero()[:, 0]
        # Padding on the right needs no mask, and without one attention takes its fastest kernel.
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=self._bfloat16):
            logits = self._model(input_ids=tokens, logits_to_keep=columns - 1, use_cache=False).logits
        losses = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), tokens[:, columns].flatten(), reduction="none"
        )
        return losses @ weights[:, columns].flatten()
