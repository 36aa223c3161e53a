"""Decodes all slots in one batch. It suits models whose only memory of earlier tokens is standard attention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ratchet.models.attention import fed_attention
from ratchet.models.memory_errors import is_out_of_memory
from ratchet.models.pocket_weights import has_pocket_passes
from ratchet.models.policy import Policy
from ratchet.models.sampling.cuda_graphs import DecodingGraphs
from ratchet.models.sampling.flash_slots import FlashCache, FlashFeed
from ratchet.models.sampling.growths import Growth, shared_length, with_prefixes_borrowed
from ratchet.models.sampling.merging import decoding_copy
from ratchet.models.sampling.pocket_pass import PocketCache, PocketPass
from ratchet.models.sampling.slots import SlotFeed
from ratchet.models.slow_paths import announce
from ratchet.prompts.codec import Tokens


@dataclass(frozen=True)
class Shortcuts:
    copies_model: bool = False
    merges: bool = True
    """Whether the copy has matrices of its own, which takes memory."""
    flash: bool = False
    graphs: bool = False


class PackedDecoder:
    def __init__(self, policy: Policy, shortcuts: Shortcuts | None = None) -> None:
        self._policy, self._is_pocket, self.shortcuts = policy, has_pocket_passes(policy), shortcuts or Shortcuts()
        self._stream = torch.cuda.Stream(policy.device) if self.shortcuts.graphs else None
        self._pocket_pass: PocketPass | None = None
        self._pocket_cache: PocketCache | None = None
        self.reset()

    def reset(self) -> None:
        self._held: dict[int, list[int]] = {}
        self._forget_tensors()

    def _forget_tensors(self) -> None:
        self._graphs: DecodingGraphs | None = None
        self._copy: Policy | None = None
        self._weights_may_differ = True
        self._flash_cache = FlashCache()
        self._caches = self._flash_cache.layers if self.shortcuts.flash else {}

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens], only: Sequence[int] = ()) -> Tensor:
        growths = []
        for slot, tokens in zip(slots, map(list, sequences), strict=True):
            growths.append(Growth(slot, tokens, shared_length(self._held.get(slot, []), tokens)))
            self._check_band(growths[-1], len(self._held.get(slot, ())))
            self._held[slot] = tokens
        return self._within_memory(growths, only)

    def extend(self, slots: Sequence[int], additions: Sequence[Sequence[int]], only: Sequence[int] = ()) -> Tensor:
        growths = [Growth(slot, self._held[slot], len(self._held[slot])) for slot in slots]
        for growth, added in zip(growths, additions, strict=True):
            growth.tokens += added
            self._check_band(growth, growth.start)
        return self._within_memory(growths, only)

    def _check_band(self, growth: Growth, held_length: int) -> None:
        """Keys that were rotated for another band of lengths have to be computed again."""
        bands = self._policy.bands
        if bands.are_several and bands.band_of(held_length) != bands.band_of(len(growth.tokens)):
            growth.start = 0

    def _within_memory(self, growths: list[Growth], only: Sequence[int]) -> Tensor:
        """If the merged matrices leave too little memory, go on without them."""
        try:
            return self._logits(growths, only)
        except RuntimeError as error:
            if not (is_out_of_memory(error) and self.shortcuts.copies_model and self.shortcuts.merges):
                raise
        # The error is let go first, since its traceback holds the failed pass's tensors.
        announce("The sampler has no memory for its own copy of the weights, so it decodes more slowly.")
        self.shortcuts = replace(self.shortcuts, merges=False)
        self._forget_tensors()
        self._held = {growth.slot: growth.tokens for growth in growths}
        return self._logits([Growth(growth.slot, growth.tokens, 0) for growth in growths], only)

    def _logits(self, growths: list[Growth], only: Sequence[int]) -> Tensor:
        bands = self._policy.bands
        numbers = bands.grouped(len(one.tokens) for one in growths) if bands.are_several else [range(len(growths))]
        groups = [with_prefixes_borrowed([growths[number] for number in group]) for group in numbers]
        parts = [part for group in groups for part in self._parts(group)]
        if self.shortcuts.flash:
            parts = [sorted(part, key=lambda growth: growth.slot) for part in parts]
            if self._flash_cache.reserve(growths):
                self._graphs = None
        if self._stream and all(growth.count == 1 and growth.lenders is None for growth in growths):
            parts = [sorted(growths, key=lambda growth: growth.slot)]
            self._graphs = self._graphs or DecodingGraphs(
                self._flash_cache, partial(_pass, self._model()), self._stream
            )
            logits = self._graphs.next_logits(parts[0])
            logits = logits[:, list(only)] if only else logits
        elif self._is_pocket:
            logits = torch.cat([self._feed_pocket(part, only) for part in parts])
        else:
            with self._model().only_logits_of(only):
                logits = torch.cat([self._feed(part) for part in parts])
        places = {growth.slot: place for place, growth in enumerate(chain(*parts))}
        slots = [growth.slot for growth in growths]
        return logits if list(places) == slots else logits[[places[slot] for slot in slots]]

    def _parts(self, growths: Sequence[Growth]) -> Iterator[Sequence[Growth]]:
        """Long prompts go through a few at a time, which bounds the memory that a pass needs."""
        first = fed = 0
        for number, growth in enumerate(growths):
            fed += growth.count
            if number > first and fed > self._policy.settings.microbatch_tokens:
                yield growths[first:number]
                first, fed = number, growth.count
        yield growths[first:]

    def _model(self) -> Policy:
        if self.shortcuts.copies_model and self._copy is None:
            self._copy = decoding_copy(self._policy, self.shortcuts.merges)
        return self._copy or self._policy

    def _feed(self, growths: Sequence[Growth]) -> Tensor:
        if self.shortcuts.flash:
            return _pass(self._model(), FlashFeed.of(self._flash_cache, growths, self._policy.device))
        return _pass(self._model(), SlotFeed(self._caches, growths, self._policy.device))

    def _feed_pocket(self, growths: Sequence[Growth], only: Sequence[int]) -> Tensor:
        self._pocket_cache = self._pocket_cache or PocketCache(self._policy)
        if not self._pocket_pass or (self._weights_may_differ and not self._pocket_pass.is_current()):
            self._pocket_pass = PocketPass(self._policy)
            self._pocket_cache.clear()
        self._weights_may_differ = False
        return self._pocket_pass(self._pocket_cache, growths, only)


def _pass(policy: Policy, feed: SlotFeed | FlashFeed) -> Tensor:
    inputs = {"input_ids": feed.tokens[None], "position_ids": feed.positions[None], "use_cache": False}
    with fed_attention(policy.config):
        return policy.logits_at(feed.lasts, inputs | {"feed": feed})[0]
