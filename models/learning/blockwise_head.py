"""Reads log-probabilities and entropies through the output head, one block of the vocabulary at a time.

Only one block of logits exists at a time. The backward pass makes each again, and turns it into its own gradient.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

# A CPU is fastest with blocks that stay in its cache, and a GPU with few and large ones.
_CPU_LOGITS, _GPU_LOGITS = 1 << 20, 1 << 26
_LEAST_COLUMNS = 128


class _LogitBlock(NamedTuple):
    columns: slice
    weight: Tensor
    logits: Tensor
    """The tempered logits in float32, which the reader may overwrite."""
    places: Tensor
    holds_token: Tensor
    """Whether each line's token lies in this block. If so, `places` has its column."""


def read_blockwise(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, temperatures: Tensor | None, with_entropy: bool
) -> tuple[Tensor, Tensor]:
    """Return each token's log-probability, and the entropy there or zeros. Products have the type of `hidden`."""
    column = None if temperatures is None else temperatures[:, None]
    log_probs, entropy = _Reading.apply(hidden, weight, bias, tokens[:, None], column, with_entropy)
    return log_probs, entropy


def _blocks(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, temperatures: Tensor | None
) -> Iterator[_LogitBlock]:
    most = _CPU_LOGITS if hidden.is_cpu else _GPU_LOGITS
    size = max(most // len(hidden) // _LEAST_COLUMNS, 1) * _LEAST_COLUMNS
    for first in range(0, len(weight), size):
        columns = slice(first, first + size)
        own = weight[columns].to(hidden.dtype)
        logits = linear(hidden, own, None if bias is None else bias[columns].to(hidden.dtype)).float()
        places = (tokens - first).clamp(0, len(own) - 1)
        tempered = logits if temperatures is None else logits.div_(temperatures)
        yield _LogitBlock(columns, own, tempered, places, places == tokens - first)


class _Reading(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        tokens: Tensor,
        temperatures: Tensor | None,
        with_entropy: bool,
    ) -> tuple[Tensor, Tensor]:
        picked = hidden.new_zeros(tokens.shape, dtype=torch.float32)
        tops, sums, moments = [], [], []
        for block in _blocks(hidden, weight, bias, tokens, temperatures):
            picked = torch.where(block.holds_token, block.logits.gather(1, block.places), picked)
            tops.append(block.logits.amax(1, keepdim=True))
            below_top = block.logits.sub_(tops[-1])
            odds = below_top.exp() if with_entropy else below_top.exp_()
            sums.append(odds.sum(1, keepdim=True))
            if with_entropy:
                moments.append(odds.mul_(below_top).sum(1, keepdim=True))
        # Everything is taken relative to the highest logit, since the logits themselves can be in the thousands.
        top, total = torch.cat(tops, 1), torch.cat(sums, 1)
        highest = top.amax(1, keepdim=True)
        log_total = (top - highest + total.log()).logsumexp(1, keepdim=True)
        entropy = torch.zeros_like(picked)
        if with_entropy:
            log_top = top - highest - log_total
            entropy = -(log_top.exp() * (torch.cat(moments, 1) + log_top * total)).sum(1, keepdim=True)
        context.save_for_backward(hidden, weight, bias, tokens, temperatures, highest + log_total, entropy)
        context.with_entropy = with_entropy
        return (picked - highest - log_total)[:, 0], entropy[:, 0].clone()

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, tokens, temperatures, normaliser, entropy = context.saved_tensors
        of_log_prob, of_entropy = (one[:, None] / (1 if temperatures is None else temperatures) for one in upstream)
        of_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        of_weight, of_bias = (
            torch.empty_like(one) if is_trained else None
            for one, is_trained in zip((weight, bias), context.needs_input_grad[1:3], strict=True)
        )
        for block in _blocks(hidden, weight, bias, tokens, temperatures):
            # With p = softmax(z), d log p[token] / dz = [token] − p, and dH / dz = −p (log p + H).
            log_probs = block.logits.sub_(normaliser)
            if context.with_entropy:
                of_logits = log_probs.exp().mul_(log_probs.mul_(-of_entropy).sub_(of_log_prob + of_entropy * entropy))
            else:
                of_logits = log_probs.exp_().mul_(-of_log_prob)
            of_logits = of_logits.scatter_add_(1, block.places, of_log_prob * block.holds_token).to(hidden.dtype)
            of_hidden += of_logits @ block.weight
            if of_weight is not None:
                of_weight[block.columns] = of_logits.T @ hidden
            if of_bias is not None:
                of_bias[block.columns] = of_logits.sum(0)
        return of_hidden.to(hidden.dtype), of_weight, of_bias, None, None, None
