"""Procedures for the tasks that power a component or test a conductor."""

from ratchet.envs.scienceworld.procedures.player import Player, Steps, parse
from ratchet.envs.scienceworld.procedures.substances import find_here

_SOURCES = {"renewable": ("solar panel", "wind generator"), "nonrenewable": ("gas generator", "nuclear generator")}


def power_component(player: Player) -> Steps[None]:
    component, kind = parse(r"turn on the (.+?)(?: by powering it using a (\w+) power source)?\.", player.goal).groups()
    yield from player.go_looking("workshop", "electrical parts")
    yield from player.focus_as_told(component)
    source = player.first_in_sight(_SOURCES[kind]) if kind else "battery"
    if kind == "renewable":
        yield from player.do(f"pick up {source}", f"The {source} is a renewable source, and works outdoors.")
        yield from player.take(component, "power it outdoors")
        yield from player.teleport("outside", f"The {source} is a renewable source, and works outdoors.")
        for part in (source, component):
            yield from _put_down(player, part)
    elif kind:
        yield from player.do(f"activate {source}", f"The {source} is a nonrenewable source, and has to run.")
    yield from _connect(player, _terminal(player, source, "anode"), _terminal(player, component, "cathode"), 1, 2)
    yield from _connect(player, _terminal(player, component, "anode"), _terminal(player, source, "cathode"), 2, 2)
    yield from player.wait("the current to flow")


def determine_conductivity(player: Player) -> Steps[None]:
    sample, room = parse(r"The (.+?) is located around the (.+?)\.", player.goal).groups()
    conductive, nonconductive = parse(r"in the (\w+ box)\..* in the (\w+ box)\.", player.goal).groups()
    yield from player.go_as_told(room, sample)
    yield from find_here(player, sample)
    yield from player.focus_as_told(sample)
    if room != "workshop":
        yield from player.take(sample, "test it in a circuit")
        yield from player.go_looking("workshop", "electrical parts")
        yield from _put_down(player, sample)
    lamp = player.first_in_sight(name for name in player.objects if name.endswith("bulb") and " in " not in name)
    yield from _connect(player, _terminal(player, "battery", "anode"), _terminal(player, lamp, "cathode"), 1, 3)
    yield from _connect(player, _terminal(player, lamp, "anode"), sample, 2, 3)
    yield from _connect(player, sample, _terminal(player, "battery", "cathode"), 3, 3)
    yield from player.wait("the current to flow")
    said = yield from player.do(f"look at {lamp}", f"The {lamp} will be on if the {sample} conducts.")
    state = parse(r"which is (on|off)", said)[1]
    verdict, box = ("conductive", conductive) if state == "on" else ("nonconductive", nonconductive)
    reason = f"The {lamp} is {state}, so the {sample} is {verdict}, and the answer is the {box}."
    yield from player.do(f"move {sample} to {box}", reason)


def _terminal(player: Player, part: str, pole: str) -> str:
    """Return the menu's name for a terminal. The menu words it in two ways, and may shorten the part's name."""
    names = (part, "generator") if part in _SOURCES["renewable"] else (part, *reversed(part.split()))
    return player.first_in_sight(form for name in names for form in (f"{name} {pole}", f"{pole} in {name}"))


def _put_down(player: Player, thing: str) -> Steps[None]:
    yield from player.do(f"put down {thing}", f"I put the {thing} down, to connect it here.")


def _connect(player: Player, start: str, end: str, link: int, links: int) -> Steps[None]:
    reason = f"Link {link} of {links} in the circuit runs from the {start} to the {end}."
    yield from player.do(f"connect {start} to {end}", reason)
