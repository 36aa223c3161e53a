"""Decodes one sequence at a time through the model's own cache, which works for every architecture."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ratchet.models.policy import Policy
from ratchet.prompts.codec import Tokens

# What models call their cache, from the newest name to the oldest.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class SerialDecoder:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.reset()

    def reset(self) -> None:
        self._held: dict[int, tuple[Tokens, dict[str, Any]]] = {}

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens], only: Sequence[int] = ()) -> Tensor:
        with self._policy.only_logits_of(only):
            return torch.stack([self._advance(slot, tokens) for slot, tokens in zip(slots, sequences, strict=True)])

    def extend(self, slots: Sequence[int], additions: Sequence[Sequence[int]], only: Sequence[int] = ()) -> Tensor:
        sequences = [(*self._held[slot][0], *added) for slot, added in zip(slots, additions, strict=True)]
        return self.next_logits(slots, sequences, only)

    def _advance(self, slot: int, tokens: Tokens) -> Tensor:
        held, cache = self._held.get(slot, ((), {}))
        band_of = self._policy.bands.band_of
        # Recurrent layers can neither step back nor, in some models, take several tokens onto a cache.
        if not cache or tokens[:-1] != held or band_of(len(held)) != band_of(len(tokens)):
            held, cache = (), {}
        with self._policy.autocast():
            fresh = torch.tensor([tokens[len(held) :]], device=self._policy.device)
            output = self._policy.model(input_ids=fresh, use_cache=True, **cache)
        # To ask for an older name as well would print a warning.
        name = next((name for name in _CACHE_NAMES if name in output), None)
        self._held[slot] = tokens, {name: output[name]} if name else {}
        logits: Tensor = output.logits[0, -1].float().clone()
        return logits
