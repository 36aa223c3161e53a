"""Two teachers: rules for the four find tasks, and the simulator's gold path for the rest."""

import re

from ratchet.envs.base import Advice, Expert, History, Observation
from ratchet.envs.scienceworld.wording import FIND_GOAL, things

HABITATS = {"animal": "outside", "living thing": "outside", "plant": "greenhouse"}
_SCENERY = ("axe", "fire pit", "fountain", "ground", "shovel", "wood")
_PORTABLE = ("painting", "finger painting", "drawing", "picture", "jug", "battery", "axe", "pillow", "soap", "cup")
_REASONS = {
    "open": "It is closed, and I need what is behind it.",
    "go": "What I need next is not in this room.",
    "look": "I need to see how things stand.",
    "focus": "The task asks me to focus on this.",
    "pick": "I will need this with me.",
    "move": "This has to be in place for the next step.",
    "wait": "The change takes time.",
    "wait1": "The change takes time.",
    "use": "A measurement will tell me what I need.",
    "activate": "It has to be running.",
    "deactivate": "It has run for long enough.",
    "connect": "The circuit needs this link.",
}


class FindExpert(Expert):
    """Works from what it sees, and teleports where the gold path walks."""

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        errand = FIND_GOAL.fullmatch(goal)
        if errand is None:
            return None
        if observation.actions[0].isdigit():
            return Advice("0", "They are alike, so the first will do.")
        kind, box, room = errand["kind"], errand["box"], errand["room"]
        texts = "\n".join([*(earlier.text for earlier, _ in history), observation.text])
        here = re.findall(r"(?m)^(?:This .*? is called|You teleport to) the ([\w ]+)\.", texts)[-1]
        focused = [action.removeprefix("focus on ") for _, action in history if action.startswith("focus on ")]
        if not focused:
            place = HABITATS.get(kind, room)
            if here != place:
                return Advice(f"teleport to {place}", f"The {place} is a good place to find a {kind}.")
            found = self._candidates(kind, things(observation))
            return Advice(f"focus on {found[0]}", f"The {found[0]} is a {kind}.") if found else None
        carried = observation.view.carried
        if here == room:
            return Advice(f"move {carried[-1] if carried else focused[-1]} to {box}", f"The {box} is here.")
        if not carried:
            return Advice(f"pick up {focused[-1]}", f"I must carry it to the {room}.")
        return Advice(f"teleport to {room}", f"The {box} is in the {room}.")

    def _candidates(self, kind: str, names: list[str]) -> list[str]:
        loose = [name for name in names if " in " not in name and not name.endswith(" box")]
        if kind == "plant":
            return [name for name in loose if name.endswith((" tree", " plant"))]
        if kind in HABITATS:
            return [name for name in loose if name not in _SCENERY]
        return [name for name in _PORTABLE if name in loose] or loose


class GoldPathExpert(Expert):
    """Knows the way from the start only."""

    def __init__(self, path: list[str]) -> None:
        self._path = path

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        taken = [action for _, action in history]
        if len(taken) >= len(self._path) or taken != self._path[: len(taken)]:
            return None
        action = self._path[len(taken)]
        return Advice(action, _REASONS.get(action.partition(" ")[0], "This is the next step of the experiment."))
