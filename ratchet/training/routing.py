"""Decides which of several samplers gets each slot's request."""

from collections import Counter
from collections.abc import Sequence

from ratchet.training.ports import NEIGHBOURS


class Router:
    """A slot keeps to the sampler that has its cache, and joins its neighbours, unless that would waste a sampler."""

    def __init__(self, samplers: int) -> None:
        self._samplers = range(samplers)
        self._homes: dict[int, int] = {}

    def forget(self) -> None:
        self._homes.clear()

    def place(self, slot: int, loads: Sequence[int]) -> int:
        """Place one request, given how many each sampler has under way."""
        if slot not in self._homes:
            # Loads say little about a new slot's best place, since many episodes may be with their environments.
            held = Counter(self._homes.values())
            fewest = min(held[sampler] for sampler in self._samplers)
            self._settle(slot, [held[sampler] for sampler in self._samplers], fewest + NEIGHBOURS if fewest else 1)
        self._leave_if_crowded(slot, loads)
        return self._homes[slot]

    def place_round(self, slots: Sequence[int]) -> list[int]:
        """Place requests that start together on idle samplers. The result never depends on timing."""
        known = Counter(self._homes[slot] for slot in slots if slot in self._homes)
        loads, fair_share = [known[sampler] for sampler in self._samplers], -(-len(slots) // len(self._samplers))
        for slot in sorted(slots):
            if slot not in self._homes:
                self._settle(slot, loads, fair_share)
                loads[self._homes[slot]] += 1
        for slot in sorted(slots, reverse=True):
            loads[self._homes[slot]] -= 1
            self._leave_if_crowded(slot, loads)
            loads[self._homes[slot]] += 1
        return [self._homes[slot] for slot in slots]

    def _settle(self, slot: int, loads: Sequence[int], limit: int) -> None:
        first = slot - slot % NEIGHBOURS
        beside = {self._homes.get(other) for other in range(first, first + NEIGHBOURS)}
        with_room = [sampler for sampler in self._samplers if sampler in beside and loads[sampler] < limit]
        self._homes[slot] = min(with_room or self._samplers, key=loads.__getitem__)

    def _leave_if_crowded(self, slot: int, loads: Sequence[int]) -> None:
        """Moving costs reading the whole prompt again, so a slot moves only to less than half of the load."""
        if loads[self._homes[slot]] > 2 * min(loads):
            self._homes[slot] = loads.index(min(loads))
