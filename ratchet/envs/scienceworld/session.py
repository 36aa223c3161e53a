import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ratchet.envs.base import Observation, Session
from ratchet.envs.scienceworld.world import Variation, World
from ratchet.envs.scienceworld.worlds import Position, Worlds

MEMO_SIZE = 20_000


@dataclass(frozen=True, slots=True)
class Surroundings:
    objects: tuple[str, ...]
    """What the simulator lists as in sight. It leaves out the inventory."""
    carried: tuple[str, ...]
    """What the player has been told it picked up, and has not put down."""


Memo = dict[Position, tuple[str, Observation]]
"""The goal and observation that each sequence of actions led to. The rollouts of a group share most of theirs."""


class ScienceworldSession(Session):
    """Holds a JVM only during a step that the memo does not know."""

    def __init__(self, variation: Variation, worlds: Worlds, memo: Memo) -> None:
        self._variation, self._worlds, self._memo = variation, worlds, memo
        self._actions: tuple[str, ...] = ()
        self._parked_at: list[Position] = []
        self.step("look around")

    def step(self, action: str) -> Observation:
        self._actions += (action,)
        position = (self._variation, self._actions)
        with self._worlds.claim(position):
            known = self._memo.get(position)
            if known is None:
                if len(self._memo) >= MEMO_SIZE:
                    self._memo.clear()
                with self._world(known_steps=len(self._actions) - 1) as world:
                    known = self._memo[position] = (world.goal, self._observe(world))
        self.goal, self.observation = known
        return self.observation

    def _world(self, known_steps: int) -> AbstractContextManager[World]:
        self._parked_at.append(position := (self._variation, self._actions))
        return self._worlds.lent(position, known_steps)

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
        with self._world(known_steps=len(self._actions)) as world:
            return world.every_action()

    def close(self) -> None:
        self._worlds.drop(self._parked_at)
        self._parked_at = []
