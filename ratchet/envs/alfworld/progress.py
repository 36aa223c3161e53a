"""How far an episode has come, on a ladder: see the object, hold it, treat it, bring it, and put it down."""

import re
from collections.abc import Iterator, Sequence

from ratchet.envs.alfworld.expert import Errand, Recollection, type_of
from ratchet.envs.base import Observation

_PLACE = re.compile(r"(?:On the|The) (\w+) \d+(?:,| is (?:open|closed)\.)")
_RUNGS_OF_ONE_OBJECT = 7


def progress_of(errand: Errand, observations: Sequence[Observation]) -> Iterator[float]:
    memory, here = Recollection([]), ""
    yield 0
    for observation in observations[1:]:
        memory.note(observation.text)
        here = place[1] if (place := _PLACE.search(observation.text)) else here
        yield _RUNGS_OF_ONE_OBJECT * _has_delivered(errand, memory) + _rung(errand, memory, here, observation.actions)


def _has_delivered(errand: Errand, memory: Recollection) -> bool:
    """Whether the first of a task's two objects is in place. With one object, the episode is over by then."""
    return any(
        type_of(place) == errand.place and type_of(thing) == errand.thing and _is_ready(errand, memory, thing)
        for place, things in memory.seen.items()
        for thing in things
    )


def _is_ready(errand: Errand, memory: Recollection, thing: str) -> bool:
    return not errand.treatment or errand.treatment in memory.treated[thing]


def _rung(errand: Errand, memory: Recollection, here: str, actions: Sequence[str]) -> int:
    def can(pattern: str) -> bool:
        return any(re.match(pattern, action) for action in actions)

    if memory.held is None:
        return can(rf"take {errand.thing} \d") and (here != errand.place or errand.treatment is not None)
    if type_of(memory.held) != errand.thing:
        return -1
    if not _is_ready(errand, memory, memory.held):
        return 2 + can(f"{errand.treatment} ")
    if errand.under_lamp:
        return 4 + can(f"use {errand.place} ")
    return 4 + (here == errand.place) + can(rf"(move|put) .* {errand.place} \d")
