"""The targets of a micro-batch, in groups whose logits are made together, and what is read from those logits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ratchet.models import distribution
from ratchet.models.devices import uploaded
from ratchet.models.learning.blockwise_head import read_blockwise
from ratchet.models.learning.losses import teacher_divergence
from ratchet.prompts.codec import Tokens
from ratchet.training.samples import Row, TaughtRow, TopTokens


class _Target(NamedTuple):
    place: int
    token: int
    temperature: float
    mask: Tokens | None
    teacher: TopTokens | None


@dataclass(frozen=True)
class Targets:
    places: list[int]
    """Where each target stands among all those of the micro-batch."""
    columns: list[int] | None
    """The only tokens whose logits are needed, or None for all. `tokens` and `masks` are indices into this list."""
    tokens: Sequence[int]
    temperatures: Sequence[float]
    masks: Sequence[Tokens | None]
    teacher: TopTokens | None
    is_blockwise: bool = False

    @classmethod
    def grouped(cls, rows: Sequence[Row], vocabulary: int, most_logits: int, blockwise: bool = False) -> list[Self]:
        """The targets of a group are alike in whether they can be narrowed, and in the size of their teacher's list.

        With `blockwise`, those that need all of a large vocabulary and have no teacher stay in one group of any size.
        """
        alike: dict[tuple[bool, int], list[_Target]] = defaultdict(list)
        pairs = ((row, number) for row in rows for number in range(len(row.positions)))
        for place, (row, number) in enumerate(pairs):
            teacher = row.teacher.at(slice(number, number + 1)) if isinstance(row, TaughtRow) else None
            target = _Target(place, row.tokens[row.positions[number]], row.temperature, row.masks[number], teacher)
            is_narrow = bool(target.mask) and not teacher and distribution.is_worth_narrowing(vocabulary)
            alike[is_narrow, teacher.tokens.size if teacher else 0].append(target)
        groups = []
        for (is_narrow, taught), targets in alike.items():
            if blockwise and not (is_narrow or taught) and vocabulary >= distribution.LARGE_VOCABULARY:
                groups.append(replace(cls._of(targets, is_narrow), is_blockwise=True))
                continue
            width = len(set().union(*(one.mask or () for one in targets))) if is_narrow else vocabulary
            size = math.ceil(len(targets) / math.ceil(len(targets) * width / most_logits))
            groups += [cls._of(targets[first : first + size], is_narrow) for first in range(0, len(targets), size)]
        return groups

    @classmethod
    def _of(cls, targets: Sequence[_Target], is_narrow: bool) -> Self:
        places, tokens, temperatures, masks, teachers = map(list, zip(*targets, strict=True))
        columns = teacher = None
        if is_narrow:
            columns, (*narrow_masks, narrow_tokens) = distribution.narrowed([*masks, tuple(tokens)])
            masks, tokens = list(narrow_masks), list(narrow_tokens)
        if teachers[0]:
            teacher = TopTokens(
                np.concatenate([one.tokens for one in teachers]), np.concatenate([one.log_probs for one in teachers])
            )
        return cls(places, columns, tokens, temperatures, masks, teacher)

    def logit_count(self, vocabulary: int) -> int:
        return len(self.places) * (len(self.columns) if self.columns else vocabulary)

    def read_blockwise(
        self, hidden: Tensor, head: torch.nn.Linear, with_entropy: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return what `read` does, from the hidden states, in the type that the head is to multiply in."""
        temperatures = (
            None if set(self.temperatures) == {1} else uploaded(self.temperatures, hidden.device, torch.float32)
        )
        tokens = uploaded(self.tokens, hidden.device)
        log_probs, entropy = read_blockwise(hidden, head.weight, head.bias, tokens, temperatures, with_entropy)
        return log_probs, entropy, torch.zeros_like(log_probs)

    def narrow(self, by_token: Tensor, axis: int = 0) -> Tensor:
        """The part of a tensor, with the vocabulary along `axis`, that these targets need."""
        if self.columns is None:
            return by_token
        return by_token.index_select(axis, uploaded(self.columns, by_token.device))

    def read(self, logits: Tensor, with_entropy: bool, likeliest: int = 0) -> tuple[Tensor, ...]:
        """Return each target's log-probability, entropy and divergence from its teacher. What is not wanted is 0.

        The ids of the `likeliest` tokens follow, with a tensor for each rank, and then their log-probabilities.
        """
        temperatures = set(self.temperatures)
        temperature = temperatures.pop() if len(temperatures) == 1 else logits.new_tensor(self.temperatures)[:, None]
        log_probs = distribution.log_distribution(logits, self.masks, temperature)
        # One gather serves both, since the gradient of each gather is as large as the logits.
        wanted = np.column_stack([self.tokens, self.teacher.tokens] if self.teacher else [self.tokens])
        picked = log_probs.gather(-1, uploaded(wanted, logits.device, torch.int64))
        own, zeros = picked[:, 0], picked.new_zeros(len(picked))
        return (
            own,
            distribution.entropy(log_probs) if with_entropy else zeros,
            teacher_divergence(uploaded(self.teacher.log_probs, logits.device, logits.dtype), picked[:, 1:])
            if self.teacher
            else zeros,
            *(self._likeliest(log_probs, likeliest) if likeliest else ()),
        )

    def _likeliest(self, log_probs: Tensor, count: int) -> Tensor:
        values, tokens = log_probs.topk(min(count, log_probs.shape[1]))
        if self.columns:
            tokens = uploaded(self.columns, tokens.device)[tokens]
        # Where masks leave too few tokens, the list is filled up with ones that have no probability.
        lacking = (0, count - values.shape[1])
        # float32 holds every token id exactly.
        return torch.cat([pad(tokens, lacking).float(), pad(values, lacking, value=distribution.FORBIDDEN)], dim=1).T
