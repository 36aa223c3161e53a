"""A room allows up to 1,400 actions, so prompts give templates and objects, and `choice` offers a shortlist."""

import re

from ratchet.envs.base import Observation, Wording

ROOMS = (
    *("art studio", "bathroom", "bedroom", "foundry", "greenhouse"),
    *("hallway", "kitchen", "living room", "outside", "workshop"),
)
FIND_GOAL = re.compile(r".* find a\(n\) (?P<kind>[^.]+)\..* move it to the (?P<box>.+) in the (?P<room>.+)\.")


def things(observation: Observation) -> list[str]:
    """The objects in sight, without the agent, the air, doors and rooms."""
    names = observation.view.objects
    return [name for name in names if name not in (*ROOMS, "agent", "air") and "door" not in name.split()]


class FullScienceworldWording(Wording):
    def menu(self, goal: str, observation: Observation) -> str:
        if observation.actions[0].isdigit():
            return "; ".join(observation.actions)
        # The simulator's own template has no "to", and its objects include only the rooms next door.
        templates = "; ".join(observation.actions).replace("teleport OBJ", "teleport to ROOM")
        objects = (*observation.view.objects, *observation.view.carried)
        return f"{templates}\nROOM can be: {', '.join(ROOMS)}\nOBJ can be: {', '.join(objects)}"

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        return {action: action for action in _shortlist(observation).values()}


class BriefScienceworldWording(FullScienceworldWording):
    def goal(self, goal: str) -> str:
        found = FIND_GOAL.fullmatch(goal)
        return "find {kind} for {box} in {room}".format(**found.groupdict()) if found else goal

    def text(self, observation: Observation) -> str:
        if place := re.match(r"(?:This .*? is called|You teleport to) the ([\w ]+)\.", observation.text):
            return f"{place[1]} : {' , '.join(things(observation))}"
        return observation.text.lower().removeprefix("you ").replace("the ", "").removesuffix(".")

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        return _shortlist(observation)


def _shortlist(observation: Observation) -> dict[str, str]:
    """Every action of the kinds that the find tasks need, on every object in sight or carried."""
    if observation.actions[0].isdigit():
        return {number: number for number in observation.actions}
    names = things(observation)
    actions = {"look": "look around"} | {f"go {room}": f"teleport to {room}" for room in ROOMS}
    for name in names:
        actions |= {f"focus {name}": f"focus on {name}", f"take {name}": f"pick up {name}"}
    for name in (*names, *observation.view.carried):
        actions |= {f"move {name} to {box}": f"move {name} to {box}" for box in names if box.endswith(" box")}
    return actions
