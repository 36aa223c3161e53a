"""One variation, loaded in a JVM, and stepped below the simulator's Python interface."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ratchet.common.errors import EnvironmentFaultError
from ratchet.common.seeds import derive_seed
from ratchet.envs.scienceworld.simulator import Simulator
from ratchet.envs.scienceworld.wording import ROOMS

_FREE_QUESTIONS = ("help", "objects", "task")
_NO_ANSWER = "Unknown action."
_TELEPORTS = {f"teleport to {room}": room for room in ROOMS}


@dataclass(frozen=True, slots=True)
class Variation:
    task: str
    number: int
    simplification: str

    def load(self, simulator: Simulator) -> None:
        simulator.api.load(self.task, self.number, self.simplification, False)


class World:
    """One variation of a task, loaded in a simulator. Use it only within `simulator.guarded()`.

    The interface's own step also describes the room and the inventory, and lists every name of every object, for a log.
    """

    def __init__(self, simulator: Simulator, variation: Variation) -> None:
        variation.load(simulator)
        self._simulator, self._variation = simulator, variation
        self._agent = simulator.api.agentInterface().get()
        self._parser = self._agent.inputParser()
        self.goal: str = simulator.api.getTaskDescription()
        self.templates = tuple(simulator.strings(simulator.api.getPossibleActions()))
        self.steps, self.text, self.points, self.completed = 0, "", 0, False

    def step(self, action: str) -> None:
        # Like objects are named at random, from the generator that also moves the bees. With a seed for each step,
        # an episode depends on its actions alone, and not on which of its states were listed and which remembered.
        self._simulator.set_seed(derive_seed(self._variation.task, self._variation.number, self.steps))
        self.steps += 1
        if action.strip().lower() in _FREE_QUESTIONS:
            self.text = self._simulator.api.step(action)
            return
        outcome = self._agent.step("" if self._queued_teleport(action) else action)
        # It catches its own exceptions, even a lack of memory, and would report them as the player's loss.
        if self._agent.isInErrorState():
            raise EnvironmentFaultError(f"The ScienceWorld simulator failed: {self._agent.getErrorStateMessage()}")
        text, score, completed = outcome.toString()[1:-1].rsplit(",", 2)
        self.text, self.points, self.completed = text or _NO_ANSWER, round(100 * float(score)), completed == "true"

    def _queued_teleport(self, action: str) -> bool:
        """Parse a teleport against its own room. Against the whole house, that is most of the step."""
        if action not in _TELEPORTS or self._parser.isInAmbiguousState():
            return False
        if not self._agent.processUserInput(action, self._rooms[_TELEPORTS[action]])._1():
            self._parser.clearAmbiguousState()
            return False
        # A blank answer to an open question is the one input that adds no action, and still runs those in the queue.
        getattr(self._parser, "lastAmbiguousMatches_$eq")(self._simulator.empty_question)
        return True

    @cached_property
    def _rooms(self) -> dict[str, Any]:
        rooms, unvisited = {}, [self._agent.universe()]
        while unvisited:
            places = unvisited.pop().getContainedObjects(True).iterator()
            while places.hasNext():
                if (name := (place := places.next()).name()) in ROOMS:
                    rooms[name] = place
                else:
                    unvisited.append(place)
        return rooms

    def objects(self) -> tuple[str, ...]:
        return tuple(self._simulator.strings(self._simulator.api.getPossibleObjects()))

    def every_action(self) -> list[str]:
        return self._simulator.strings(self._simulator.api.getValidActionObjectCombinations())
