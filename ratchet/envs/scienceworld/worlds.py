"""Keeps the worlds of many episodes in a few JVMs."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from ratchet.envs.scienceworld.simulator import Simulator
from ratchet.envs.scienceworld.world import Variation, World
from ratchet.envs.shared_process import SharedProcess

Position = tuple[Variation, tuple[str, ...]]
"""A variation and the actions that have been taken in it, which together decide its state."""


class _Host(SharedProcess[Simulator]):
    def __init__(self, start: Callable[[], Simulator]) -> None:
        super().__init__(start)
        self.discarded: list[World] = []
        """To free a world is to call its JVM, so that waits until the JVM is held and has just answered."""

    @contextmanager
    def held(self) -> Iterator[Simulator]:
        with super().held() as simulator, simulator.guarded():
            yield simulator
            while self.discarded:
                if (world := self.discarded.pop()).simulator is simulator:
                    world.free()


class Worlds:
    """Between steps, a world is parked under its position, for whichever episode goes on from there.

    Episodes that act alike thus share one world. An episode that finds none, because another has taken it or its JVM
    has died, loads the variation and replays its actions.
    """

    def __init__(self, simulators: int, capacity: int, start: Callable[[], Simulator]) -> None:
        self._hosts, self._capacity = [_Host(start) for _ in range(simulators)], capacity
        self._parked: dict[Position, tuple[_Host, World]] = {}
        self._lent: Counter[_Host] = Counter()
        self._claims: WeakValueDictionary[Position, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def claim(self, position: Position) -> threading.Lock:
        """Return the lock under which episodes that reach a position at once let the first of them play it."""
        with self._lock:
            return self._claims.setdefault(position, threading.Lock())

    @contextmanager
    def lent(self, position: Position, known_steps: int) -> Iterator[World]:
        """Lend a world at the position, with its JVM. The steps after the first `known_steps` are played anew."""
        variation, actions = position
        host, world = self._taken((variation, actions[:steps]) for steps in range(known_steps, 0, -1))
        try:
            with host.held() as simulator:
                if not world or world.simulator is not simulator:
                    world = World(simulator, variation)
                simulator.switch_to(world.globals)
                for action in actions[world.steps :]:
                    world.step(action)
                yield world
            self._park(position, host, world)
        except BaseException:
            host.discarded += filter(None, [world])
            raise
        finally:
            with self._lock:
                self._lent[host] -= 1

    def _taken(self, positions: Iterable[Position]) -> tuple[_Host, World | None]:
        """Take the world at the first of these positions that has one, or else a place in the emptiest JVM."""
        world: World | None = None
        with self._lock:
            if position := next((one for one in positions if one in self._parked), None):
                host, world = self._parked.pop(position)
            else:
                counts = self._lent + Counter(host for host, _ in self._parked.values())
                host = min(self._hosts, key=counts.__getitem__)
            self._lent[host] += 1
        return host, world

    def _park(self, position: Position, host: _Host, world: World) -> None:
        with self._lock:
            self._discard(position)
            self._parked[position] = (host, world)
            if len(self._parked) > self._capacity:
                self._discard(next(iter(self._parked)))

    def _discard(self, position: Position) -> None:
        if position in self._parked:
            host, world = self._parked.pop(position)
            host.discarded.append(world)

    def drop(self, positions: Iterable[Position]) -> None:
        with self._lock:
            for position in positions:
                self._discard(position)

    @contextmanager
    def simulator(self) -> Iterator[Simulator]:
        """Lend a JVM for a question that is about no episode."""
        with self._hosts[0].held() as simulator:
            yield simulator

    def close(self) -> None:
        for host in self._hosts:
            host.close()
