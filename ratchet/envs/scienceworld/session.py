import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ratchet.envs.base import Observation, Session
from ratchet.envs.pool import Pool
from ratchet.envs.scienceworld.simulator import Simulator
from ratchet.envs.scienceworld.world import Variation, World

MEMO_SIZE = 20_000


@dataclass(frozen=True, slots=True)
class Surroundings:
    objects: tuple[str, ...]
    """What the simulator lists as in sight. It leaves out the inventory."""
    carried: tuple[str, ...]
    """What the player has been told it picked up, and has not put down."""


Memo = dict[tuple[Variation, tuple[str, ...]], tuple[str, Observation]]
"""The goal and observation that each sequence of actions led to. The rollouts of a group share most of theirs."""


class ScienceworldSession(Session):
    """Takes a JVM only at the first step that the memo does not know, and keeps it from then on."""

    def __init__(self, variation: Variation, pool: Pool[Simulator], memo: Memo) -> None:
        self._variation, self._pool, self._memo = variation, pool, memo
        self._simulator: Simulator | None = None
        self._actions: tuple[str, ...] = ()
        self._world: World | None = None
        try:
            self.step("look around")
        except BaseException:
            self.close()
            raise

    def step(self, action: str) -> Observation:
        self._actions += (action,)
        key = (self._variation, self._actions)
        known = self._memo.get(key)
        if known is None:
            if len(self._memo) >= MEMO_SIZE:
                self._memo.clear()
            with self._caught_up() as world:
                known = self._memo[key] = (world.goal, self._observe(world))
        self.goal, self.observation = known
        return self.observation

    @contextmanager
    def _caught_up(self) -> Iterator[World]:
        simulator = self._simulator = self._simulator or self._pool.acquire()
        with simulator.guarded():
            world = self._world = self._world or World(simulator, self._variation)
            for action in self._actions[world.steps :]:
                world.step(action)
            yield world

    def _observe(self, world: World) -> Observation:
        text, points, done = world.text, world.points, world.points < 0 or world.completed
        numbers = re.findall(r"(?m)^(\d+):\t", text) if text.startswith("Ambiguous request") else []
        view = Surroundings(() if done else world.objects(), self._carried(text))
        return Observation(text, tuple(numbers) or world.templates, max(points, 0) / 100, done, points == 100, view)

    def _carried(self, text: str) -> tuple[str, ...]:
        carried = self.observation.view.carried if len(self._actions) > 1 else ()
        if moved := re.match(r"You move the (.+) to the (.+?)\.", text):
            return (*(name for name in carried if name != moved[1]), *[moved[1]] * (moved[2] == "inventory"))
        return carried

    def every_action(self) -> Sequence[str]:
        with self._caught_up() as world:
            return world.every_action()

    def close(self) -> None:
        simulator, self._simulator, self._world = self._simulator, None, None
        if simulator:
            self._pool.release(simulator)
