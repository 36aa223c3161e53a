"""The targets of a micro-batch, in groups whose logits are made together, and what is read from those logits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ratchet.models import distribution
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

    @classmethod
    def grouped(cls, rows: Sequence[Row], vocabulary: int, most_logits: int) -> list[Self]:
        """The targets of a group are alike in whether they can be narrowed, and in the size of their teacher's list."""
        alike: dict[tuple[bool, int], list[_Target]] = defaultdict(list)
        pairs = ((row, number) for row in rows for number in range(len(row.positions)))
        for place, (row, number) in enumerate(pairs):
            teacher = row.teacher.at(slice(number, number + 1)) if isinstance(row, TaughtRow) else None
            target = _Target(place, row.tokens[row.positions[number]], row.temperature, row.masks[number], teacher)
            is_narrow = bool(target.mask) and not teacher and vocabulary >= distribution.LARGE_VOCABULARY
            alike[is_narrow, teacher.tokens.size if teacher else 0].append(target)
        groups = []
        for (is_narrow, _), targets in alike.items():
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

    def narrow(self, by_token: Tensor, axis: int = 0) -> Tensor:
        """The part of a tensor, with the vocabulary along `axis`, that these targets need."""
        if self.columns is None:
            return by_token
        return by_token.index_select(axis, torch.tensor(self.columns, device=by_token.device))

    def read(self, logits: Tensor, with_entropy: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return each target's log-probability, entropy and divergence from its teacher. What is not wanted is 0."""
        temperatures = set(self.temperatures)
        temperature = temperatures.pop() if len(temperatures) == 1 else logits.new_tensor(self.temperatures)[:, None]
        log_probs = distribution.log_distribution(logits, self.masks, temperature)
        # One gather serves both, since the gradient of each gather is as large as the logits.
        wanted = np.column_stack([self.tokens, self.teacher.tokens] if self.teacher else [self.tokens])
        picked = log_probs.gather(-1, torch.as_tensor(wanted, dtype=torch.int64, device=logits.device))
        own, zeros = picked[:, 0], picked.new_zeros(len(picked))
        return (
            own,
            distribution.entropy(log_probs) if with_entropy else zeros,
            teacher_divergence(logits.new_tensor(self.teacher.log_probs), picked[:, 1:]) if self.teacher else zeros,
        )
