"""One variation, loaded in a JVM, and stepped below the simulator's Python interface."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ratchet.common.errors import EnvironmentFaultError
from ratchet.common.seeds import derive_seed
from ratchet.envs.scienceworld.simulator import Globals, Simulator
from ratchet.envs.scienceworld.wording import ROOMS

_FREE_QUESTIONS = ("help", "objects", "task")
_NO_ANSWER = "Unknown action."
_TELEPORTS = {f"teleport to {room}": room for room in ROOMS}


@dataclass(frozen=True, slots=True)
class Variation:
    task: str
    number: int
    simplification: str

    def load(self, simulator: Simulator) -> Globals:
        return simulator.load(self.task, self.number, self.simplification)


class World:
    """One variation of a task, loaded in a simulator. Use it only as `Worlds` lends it.

    The interface's own step also describes the room and the inventory, and lists every name of every object, for a log.
    """

    def __init__(self, simulator: Simulator, variation: Variation) -> None:
        self.globals = variation.load(simulator)
        self.simulator, self._variation = simulator, variation
        self._java_objects = [self.globals.interface, self.globals.player]
        self._agent = self._keep(self.globals.interface.get())
        self._parser = self._keep(self._agent.inputParser())
        self.goal: str = simulator.api.getTaskDescription()
        self.templates = tuple(simulator.strings(simulator.api.getPossibleActions()))
        self.steps, self.text, self.points, self.completed = 0, "", 0, False

    def _keep(self, java_object: Any) -> Any:
        self._java_objects.append(java_object)
        return java_object

    def free(self) -> None:
        """Py4J's proxies are reference cycles, and any one would keep the world until Python collected its garbage."""
        for java_object in self._java_objects:
            self.simulator.detach(java_object)

    def step(self, action: str) -> None:
        self._seed()
        self.steps += 1
        if action.strip().lower() in _FREE_QUESTIONS:
            self.text = self.simulator.api.step(action)
            return
        outcome = self._agent.step("" if self._queued_teleport(action) else action)
        # It catches its own exceptions, even a lack of memory, and would report them as the player's loss.
        if self._agent.isInErrorState():
            raise EnvironmentFaultError(f"The ScienceWorld simulator failed: {self._agent.getErrorStateMessage()}")
        text, score, completed = outcome.toString()[1:-1].rsplit(",", 2)
        self.text, self.points, self.completed = text or _NO_ANSWER, round(100 * float(score)), completed == "true"

    def _seed(self) -> None:
        # Like objects are named at random, from the generator that also moves the bees. With a seed for each step,
        # an episode depends on its actions alone, and not on which states were listed or on the JVM's other worlds.
        self.simulator.set_seed(derive_seed(self._variation.task, self._variation.number, self.steps))

    def _queued_teleport(self, action: str) -> bool:
        """Parse a teleport against its own room. Against the whole house, that is most of the step."""
        if action not in _TELEPORTS or self._parser.isInAmbiguousState():
            return False
        if not self._agent.processUserInput(action, self._rooms[_TELEPORTS[action]])._1():
            self._parser.clearAmbiguousState()
            return False
        # A blank answer to an open question is the one input that adds no action, and still runs those in the queue.
        getattr(self._parser, "lastAmbiguousMatches_$eq")(self.simulator.empty_question)
        return True

    @cached_property
    def _rooms(self) -> dict[str, Any]:
        rooms, unvisited = {}, [self._keep(self._agent.universe())]
        while unvisited:
            places = self._keep(self._keep(unvisited.pop().getContainedObjects(True)).iterator())
            while places.hasNext():
                if (name := (place := self._keep(places.next())).name()) in ROOMS:
                    rooms[name] = place
                else:
                    unvisited.append(place)
        return rooms

    def objects(self) -> tuple[str, ...]:
        return tuple(self.simulator.strings(self.simulator.api.getPossibleObjects()))

    def every_action(self) -> list[str]:
        self._seed()
        return self.simulator.strings(self.simulator.api.getValidActionObjectCombinations())
