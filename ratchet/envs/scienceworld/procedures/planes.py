"""The procedure for the tasks that compare two inclined planes."""

import re

from ratchet.envs.scienceworld.procedures.player import Player, Steps, StuckError, parse

_FASTER = ("steepest angle", "least friction")


def compare_planes(player: Player) -> Steps[None]:
    """Race two objects. Their weight does not count, and both results then stand in the prompt together."""
    quality = parse(r"has the (\w+ \w+)\.", player.goal)[1]
    yield from player.go_looking("workshop", "inclined planes")
    planes = [name for name in player.objects if name.startswith("inclined plane")]
    blocks = [name for name in player.objects if name.endswith(("block", "brick"))]
    if len(planes) != 2 or not blocks:
        raise StuckError
    for racer, plane in zip((blocks[0], "stopwatch"), planes, strict=True):
        yield from player.do(f"move {racer} to {plane}", f"The {racer} will show how fast things slide on the {plane}.")
    first = second = 0
    while first == second:
        if first == 100:
            raise StuckError
        yield from player.wait("both objects to slide")
        # They are looked at in the order in which they started, so that each has slid for as long as the other.
        first = yield from _progress(player, planes[0])
        second = yield from _progress(player, planes[1])
    (slow, slower), (fast, faster) = sorted(zip((first, second), planes, strict=True))
    answer = faster if quality in _FASTER else slower
    reason = f"Things slid {fast}% down the {faster} and {slow}% down the {slower}, so the {answer} has the {quality}."
    yield from player.do(f"focus on {answer}", reason)


def _progress(player: Player, plane: str) -> Steps[int]:
    said = yield from player.do(f"look at {plane}", f"I check how far the object has slid down the {plane}.")
    found = re.search(r"(\d+)% down", said)
    return int(found[1]) if found else 100 if "bottom" in said else 0
