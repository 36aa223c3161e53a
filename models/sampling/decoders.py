"""Next-token logits for many growing sequences, each with its own KV cache."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor

from ratchet.models.attention import fed_attention
from ratchet.models.policy import Policy
from ratchet.models.sampling.pocket_pass import PocketPass
from ratchet.models.sampling.slots import Growth, SlotFeed, shared_length, with_prefixes_borrowed
from ratchet.models.slow_paths import passes_trial
from ratchet.prompts.codec import Tokens

# What models call their cache, from the newest name to the oldest.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class Decoder(Protocol):
    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens]) -> Tensor: ...

    def reset(self) -> None: ...


class PackedDecoder:
    """Decodes all slots in one batch. It suits models whose only memory of earlier tokens is standard attention."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._is_pocket = policy, PocketPass.suits(policy)
        self.reset()

    def reset(self) -> None:
        self._pocket_pass: PocketPass | None = None
        self._held: dict[int, Tokens] = {}
        self._caches: dict[object, Tensor] = {}

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens]) -> Tensor:
        growths = [
            Growth(slot, tokens, shared_length(self._reusable(slot, tokens), tokens))
            for slot, tokens in zip(slots, sequences, strict=True)
        ]
        bands = self._policy.bands
        groups = [[growths[number] for number in group] for group in bands.grouped(map(len, sequences))]
        groups = [with_prefixes_borrowed(group) for group in groups]
        logits = torch.cat([self._feed(part) for group in groups for part in self._parts(group)])
        self._held.update(zip(slots, sequences, strict=True))
        places = {growth.slot: place for place, growth in enumerate(chain(*groups))}
        return logits if list(places) == list(slots) else logits[[places[slot] for slot in slots]]

    def _reusable(self, slot: int, tokens: Tokens) -> Tokens:
        """Keys that were rotated for another band of lengths have to be computed again."""
        held, band_of = self._held.get(slot, ()), self._policy.bands.band_of
        return held if band_of(len(held)) == band_of(len(tokens)) else ()

    def _parts(self, growths: Sequence[Growth]) -> Iterator[Sequence[Growth]]:
        """Long prompts go through a few at a time, which bounds the memory that a pass needs."""
        first = fed = 0
        for number, growth in enumerate(growths):
            fed += growth.count
            if number > first and fed > self._policy.settings.microbatch_tokens:
                yield growths[first:number]
                first, fed = number, growth.count
        yield growths[first:]

    def _feed(self, growths: Sequence[Growth]) -> Tensor:
        feed = SlotFeed(self._caches, growths, self._policy.device)
        if self._is_pocket:
            self._pocket_pass = self._pocket_pass or PocketPass(self._policy)
            return self._pocket_pass(feed)
        inputs = {"input_ids": feed.tokens[None], "position_ids": feed.positions[None], "use_cache": False}
        with fed_attention(self._policy.config):
            return self._policy.logits_at(feed.lasts, inputs | {"feed": feed})[0]


class SerialDecoder:
    """Decodes one sequence at a time through the model's own cache, which works for every architecture."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.reset()

    def reset(self) -> None:
        self._held: dict[int, tuple[Tokens, dict[str, Any]]] = {}

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens]) -> Tensor:
        return torch.stack([self._advance(slot, tokens) for slot, tokens in zip(slots, sequences, strict=True)])

    def _advance(self, slot: int, tokens: Tokens) -> Tensor:
        held, cache = self._held.get(slot, ((), {}))
        band_of = self._policy.bands.band_of
        # Recurrent layers can neither step back nor, in some models, take several tokens onto a cache.
        if not cache or tokens[:-1] != held or band_of(len(held)) != band_of(len(tokens)):
            held, cache = (), {}
        with self._policy.autocast():
            fresh = torch.tensor([tokens[len(held) :]], device=self._policy.device)
            output = self._policy.model(input_ids=fresh, use_cache=True, **cache)
        self._held[slot] = tokens, {name: output[name] for name in [n for n in _CACHE_NAMES if n in output][:1]}
        logits: Tensor = output.logits[0, -1].float().clone()
        return logits


def best_decoder(policy: Policy) -> Decoder:
    """Return the packed decoder if a trial shows that it agrees with the model's own pass, or else the serial one."""
    packed = PackedDecoder(policy)
    first, second = policy.codec.encode("one two three four five six"), policy.codec.encode("a red door is open")

    def agrees() -> bool:
        packed.next_logits([0, 1], [first[:-1], second[:2]])
        trial = packed.next_logits([0, 1], [first, second])
        packed.reset()
        return bool((trial - plain).norm() <= (0.1 if policy.bfloat16 else 1e-3) * plain.norm())

    plain = SerialDecoder(policy).next_logits([0, 1], [first, second])
    return packed if passes_trial(agrees, "it samples one episode at a time") else SerialDecoder(policy)
