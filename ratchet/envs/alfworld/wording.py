"""Words ALFWorld's observations and actions in few tokens, for the pocket model."""

import re
from functools import lru_cache

from ratchet.envs.alfworld.expert import THING, type_of
from ratchet.envs.base import Observation, Wording


class BriefAlfworldWording(Wording):
    def goal(self, goal: str) -> str:
        return goal.removesuffix(".")

    def text(self, observation: Observation) -> str:
        return _brief_text(observation.text)

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        return {_brief_action(action): action for action in reversed(observation.actions)}


@lru_cache(maxsize=1 << 14)
def _brief_text(text: str) -> str:
    if text.endswith("is closed."):
        return "closed"
    if text == "Nothing happens.":
        return "no effect"
    if "you see" in text or "carrying" in text:
        shown = text.partition("Your task is to")[0]
        return " ".join(dict.fromkeys(map(type_of, THING.findall(shown)))) or "nothing"
    return "ok"


@lru_cache(maxsize=1 << 16)
def _brief_action(action: str) -> str:
    """Drops what the situation implies: which of two like objects, what is held, and where the player stands."""
    if taken := re.match(r"take (\w+)", action):
        return f"{taken[1]} take"
    if placed := re.fullmatch(r"(?:move|put) .* (\w+) \d+", action):
        return f"{placed[1]} put"
    verb, _, rest = action.partition(" ")
    if verb == "go":
        return rest.replace("to ", "go ", 1)
    if verb in ("clean", "heat", "cool"):
        return verb
    if verb in ("use", "slice"):
        return f"{verb} {type_of(rest)}"
    return action
