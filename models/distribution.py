"""The policy's distribution. The sampler and the learner both take it from here, so their ratio starts at 1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ratchet.prompts.codec import Tokens

# A forbidden token's logit is finite, since −∞ would make the entropy's gradient NaN.
_FORBIDDEN = -1e9
LARGE_VOCABULARY = 8192
"""From this size on, it pays to leave out the logits of tokens that no mask allows."""


def log_distribution(logits: Tensor, masks: Sequence[Tokens | None], temperature: float | Tensor) -> Tensor:
    """Return the masked log-probabilities. No top-k or top-p applies, whatever the model's own defaults say."""
    if isinstance(temperature, Tensor) or temperature != 1:
        logits = logits / temperature
    if any(masks):
        forbidden = np.zeros(logits.shape, dtype=bool)
        for place, allowed in enumerate(masks):
            if allowed:
                forbidden[place] = True
                forbidden[place, allowed] = False
        logits = logits.masked_fill(torch.from_numpy(forbidden).to(logits.device), _FORBIDDEN)
    return logits.log_softmax(-1)


def narrowed(masks: Sequence[Tokens]) -> tuple[list[int], list[Tokens]]:
    """Return the tokens that any mask allows, in rising order, and each mask as indices into that list."""
    tokens = sorted(set().union(*masks))
    places = {token: place for place, token in enumerate(tokens)}
    return tokens, [tuple(map(places.__getitem__, mask)) for mask in masks]


def entropy(distribution: Tensor) -> Tensor:
    return -(distribution.exp() * distribution).sum(-1)
