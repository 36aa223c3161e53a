import re
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.envs.base import Observation, Session
from ratchet.envs.pool import Pool
from ratchet.envs.scienceworld.simulator import Simulator

MEMO_SIZE = 20_000


@dataclass(frozen=True, slots=True)
class Variation:
    task: str
    number: int
    simplification: str

    def load(self, simulator: Simulator, gold_path: bool = False) -> None:
        simulator.api.load(self.task, self.number, self.simplification, gold_path)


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
        self._played = 0
        self._templates: tuple[str, ...] = ()
        self._text = self.goal = ""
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
            observation = self._observe(self._catch_up())
            known = self._memo[key] = (self.goal, observation)
        self.goal, self.observation = known
        return self.observation

    def _catch_up(self) -> Simulator:
        simulator = self._simulator = self._simulator or self._pool.acquire()
        with simulator.guarded():
            if not self._played:
                self._variation.load(simulator)
                self.goal = simulator.api.getTaskDescription()
                self._templates = tuple(simulator.strings(simulator.api.getPossibleActions()))
            for action in self._actions[self._played :]:
                self._text = simulator.api.step(action)
        self._played = len(self._actions)
        return simulator

    def _observe(self, simulator: Simulator) -> Observation:
        with simulator.guarded():
            points = round(100 * simulator.api.getScore())
            done = points < 0 or simulator.api.getCompleted()
            objects = () if done else tuple(simulator.strings(simulator.api.getPossibleObjects()))
        numbers = re.findall(r"(?m)^(\d+):\t", self._text) if self._text.startswith("Ambiguous request") else []
        view = Surroundings(objects, self._carried())
        return Observation(
            self._text, tuple(numbers) or self._templates, max(points, 0) / 100, done, points == 100, view
        )

    def _carried(self) -> tuple[str, ...]:
        carried = self.observation.view.carried if len(self._actions) > 1 else ()
        if moved := re.match(r"You move the (.+) to the (.+?)\.", self._text):
            return (*(name for name in carried if name != moved[1]), *[moved[1]] * (moved[2] == "inventory"))
        return carried

    def every_action(self) -> Sequence[str]:
        simulator = self._catch_up()
        with simulator.guarded():
            return simulator.strings(simulator.api.getValidActionObjectCombinations())

    def close(self) -> None:
        if self._simulator:
            self._pool.release(self._simulator)
            self._simulator, self._played = None, 0
