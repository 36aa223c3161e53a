"""The policy's distribution. The sampler and the learner both take it from here, so their ratio starts at 1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ratchet.prompts.codec import Tokens

# A forbidden token's logit is finite, since −∞ would make the entropy's gradient NaN.
FORBIDDEN = -1e9
LARGE_VOCABULARY = 8192
"""From this size on, it pays to work through the vocabulary in blocks."""
_BLOCK = 128


def is_worth_narrowing(vocabulary: int) -> bool:
    """Whether it pays to leave out the logits of tokens that no mask allows, which it does sooner than blocks."""
    return vocabulary >= LARGE_VOCABULARY // 8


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
        logits = logits.masked_fill(torch.from_numpy(forbidden).to(logits.device), FORBIDDEN)
    return logits.log_softmax(-1)


def drawn(log_probs: Tensor, shares: Sequence[float]) -> Tensor:
    """Return a column with the first token of each line at which the cumulative probability reaches its share.

    A share lies in (0, 1], so that the token never has probability 0.
    """
    probabilities, wanted = log_probs.exp(), log_probs.new_tensor(shares)[:, None]
    if log_probs.shape[1] < LARGE_VOCABULARY:
        cumulative = probabilities.cumsum(-1)
        tokens = torch.searchsorted(cumulative, wanted * cumulative[:, -1:])
    else:
        tokens = _drawn_by_blocks(probabilities, wanted)
    # A NaN leads past the end, and a parallel sum may round upwards across a forbidden token.
    tokens = tokens.clamp(max=log_probs.shape[1] - 1)
    is_forbidden = log_probs.gather(-1, tokens) < -1e6
    if tokens.is_cpu and not is_forbidden.any():
        return tokens
    return torch.where(is_forbidden, log_probs.argmax(-1, keepdim=True), tokens)


def _drawn_by_blocks(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Choose a block of tokens first, since a cumulative sum is slow, and loses the small terms of a long line."""
    if missing := -probabilities.shape[1] % _BLOCK:
        probabilities = pad(probabilities, (0, missing))
    blocks = probabilities.unflatten(1, (-1, _BLOCK))
    sums = blocks.sum(-1).cumsum(-1)
    wanted = shares * sums[:, -1:]
    block = torch.searchsorted(sums, wanted).clamp(max=sums.shape[1] - 1)
    within = blocks.take_along_dim(block[:, :, None], 1)[:, 0].cumsum(-1)
    rest = wanted - pad(sums, (1, 0)).gather(-1, block)
    return block * _BLOCK + torch.searchsorted(within, torch.minimum(rest, within[:, -1:]))


def narrowed(masks: Sequence[Tokens]) -> tuple[list[int], list[Tokens]]:
    """Return the tokens that any mask allows, in rising order, and each mask as indices into that list."""
    tokens = sorted(set().union(*masks))
    places = {token: place for place, token in enumerate(tokens)}
    return tokens, [tuple(map(places.__getitem__, mask)) for mask in masks]


def entropy(distribution: Tensor) -> Tensor:
    return -(distribution.exp() * distribution).sum(-1)
