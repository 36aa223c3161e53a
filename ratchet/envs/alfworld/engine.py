"""Plays a game. The texts are ALFWorld's own, since results must compare with the official engine's."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ratchet.envs.alfworld.game import Game
from ratchet.envs.base import Observation, Session

Command = tuple[str, Callable[[], str]]
"""What the player types, and the function that carries it out and returns the feedback."""

WELCOME = "-= Welcome to TextWorld, ALFRED! =-"
KNIVES = ("knifetype", "butterknifetype")
# verb: (what the object must allow, the state it gains, the state it loses)
TREATMENTS = {
    "clean": ("cleanable", "isclean", None),
    "heat": ("heatable", "ishot", "iscool"),
    "cool": ("coolable", "iscool", "ishot"),
}
# The first entry whose properties all hold describes an object.
DESCRIPTIONS = (
    (("isclean", "ishot", "issliced"), "This is a hot and clean sliced {}."),
    (("isclean", "iscool", "issliced"), "This is a cool and clean sliced {}."),
    (("isclean", "issliced"), "This is a clean sliced {}."),
    (("ishot", "issliced"), "This is a hot sliced {}."),
    (("iscool", "issliced"), "This is a cool sliced {}."),
    (("isclean", "ishot"), "This is a hot and clean {}."),
    (("isclean", "iscool"), "This is a cool and clean {}."),
    (("ishot",), "This is a hot {}."),
    (("isclean",), "This is a clean {}."),
    (("iscool",), "This is a cold {}."),
    (("toggleable", "istoggled"), "This {} is on."),
    (("sliceable", "issliced"), "This is a sliced {}."),
    ((), "There's nothing special about {}."),
)


def listing(names: Iterable[str], article: str = "a ") -> str:
    items = [article + name for name in names]
    if len(items) < 2:
        return items[0] if items else "nothing"
    return ", ".join(items[:-1]) + ", and " + items[-1]


class AlfworldSession(Session):
    def __init__(self, game: Game) -> None:
        self.game = game
        self.goal = game.sentence
        self.location = game.start
        self.held: str | None = None
        self.contents = {receptacle: list(game.contents.get(receptacle, ())) for receptacle in game.receptacles}
        self.properties = {name: set(things) for name, things in game.properties.items()}
        self.object_locations = set(game.object_locations)
        self._taken_from: set[tuple[str, str]] = set()
        self._appliances = {"clean": game.sinks, "heat": ("microwavetype",), "cool": ("fridgetype",)}
        self._journeys = [
            (location, (f"go to {receptacle}", partial(self._go, receptacle)))
            for receptacle, location in game.receptacles.items()
        ]
        self._observe(f"{WELCOME}\n\n{self._look(game.receptacles)}\n\nYour task is to: {game.sentence}")

    def step(self, action: str) -> Observation:
        command = self._commands.get(action.strip())
        return self._observe(command() if command else "Nothing happens.")

    def _observe(self, text: str) -> Observation:
        self._commands = dict(self._admissible())
        won = self._won()
        self.observation = Observation(text, tuple(sorted(self._commands)), score=float(won), done=won, success=won)
        return self.observation

    def _has(self, thing: str, *properties: str) -> bool:
        return all(thing in self.properties[name] for name in properties)

    def _here(self) -> list[str]:
        return [receptacle for receptacle, location in self.game.receptacles.items() if location == self.location]

    def _is_shut(self, receptacle: str) -> bool:
        return self._has(receptacle, "openable") and not self._has(receptacle, "opened")

    def _won(self) -> bool:
        goal, types = self.game.goal, self.game.types
        if goal.lamp_type:
            return (
                self.held is not None
                and types[self.held] == goal.object_type
                and any(
                    types[thing] == goal.lamp_type and self._has(thing, "toggleable", "istoggled")
                    for receptacle in self._here()
                    for thing in self.contents[receptacle]
                )
            )
        return any(
            sum(types[thing] == goal.object_type and self._has(thing, *goal.properties) for thing in things)
            >= goal.count
            for receptacle, things in self.contents.items()
            if types[receptacle] == goal.receptacle_type
        )

    def _admissible(self) -> Iterator[Command]:
        yield "look", self._look
        yield "inventory", self._inventory
        if help_text := self.game.help_text:
            yield "help", lambda: help_text
        yield from (command for location, command in self._journeys if location != self.location)
        for receptacle in self._here():
            yield from self._commands_at(receptacle)
            if self.held:
                yield from self._commands_holding(self.held, receptacle)
        if self.held:
            # The domain also means to allow this for objects within reach, but a stray comma in it prevents that.
            yield f"examine {self.held}", partial(self._describe_object, self.held)
            if self.game.types[self.held] in KNIVES:
                for thing in self.properties["sliceable"]:
                    if (thing, self.location) in self.object_locations:
                        yield f"slice {thing} with {self.held}", partial(self._slice, thing)

    def _commands_at(self, receptacle: str) -> Iterator[Command]:
        shut = self._is_shut(receptacle)
        yield f"examine {receptacle}", partial(self._describe_receptacle, receptacle)
        if shut:
            yield f"open {receptacle}", partial(self._open, receptacle)
        elif self._has(receptacle, "openable"):
            yield f"close {receptacle}", partial(self._close, receptacle)
        for thing in self.contents[receptacle]:
            if thing in self.properties["toggleable"]:
                yield f"use {thing}", partial(self._use, thing)
            if not shut and self.held is None and thing in self.properties["pickupable"]:
                yield f"take {thing} from {receptacle}", partial(self._take, thing, receptacle)

    def _commands_holding(self, thing: str, receptacle: str) -> Iterator[Command]:
        types = self.game.types
        if not self._is_shut(receptacle) and (types[receptacle], types[thing]) in self.game.can_contain:
            template = "put {} in/on {}" if self.game.old_grammar else "move {} to {}"
            yield template.format(thing, receptacle), partial(self._put, thing, receptacle)
        for verb, (ability, _, _) in TREATMENTS.items():
            if types[receptacle] in self._appliances[verb] and self._has(thing, ability):
                yield f"{verb} {thing} with {receptacle}", partial(self._treat, verb, thing, receptacle)

    def _look(self, in_sight: Iterable[str] = ()) -> str:
        """Only the opening text lists the furniture. From the same spot, the `look` command shows none."""
        if here := self._here():
            nearby = listing(self._moved_nearby(here))
            return f"You are facing the {listing(here, article='')}. Next to it, you see {nearby}."
        return f"You are in the middle of a room. Looking quickly around you, you see {listing(in_sight)}."

    def _moved_nearby(self, here: list[str]) -> list[str]:
        """ALFWorld shows as on the floor whatever lies at this spot after being taken out of a receptacle here."""
        moved = [
            thing
            for thing, source in self._taken_from
            if source in here and (thing, self.location) in self.object_locations
        ]
        return sorted(moved, key=self.game.rank.__getitem__)

    def _inventory(self) -> str:
        return f"You are carrying: a {self.held}." if self.held else "You are not carrying anything."

    def _describe_receptacle(self, receptacle: str) -> str:
        if self._is_shut(receptacle):
            return f"The {receptacle} is closed."
        things = listing(self.contents[receptacle])
        if self._has(receptacle, "openable"):
            return f"The {receptacle} is open. In it, you see {things}."
        return f"On the {receptacle}, you see {things}."

    def _describe_object(self, thing: str) -> str:
        if self._has(thing, "isreceptacleobject"):
            return f"This is a normal {thing}. In it, you see {listing(self.game.nested.get(thing, ()))}."
        return next(text for properties, text in DESCRIPTIONS if self._has(thing, *properties)).format(thing)

    def _go(self, receptacle: str) -> str:
        self.location = self.game.receptacles[receptacle]
        place = self.location if self.game.old_grammar else receptacle
        return f"You arrive at {place}. {self._describe_receptacle(receptacle)}"

    def _open(self, receptacle: str) -> str:
        self.properties["opened"].add(receptacle)
        return f"You open the {receptacle}. {self._describe_receptacle(receptacle)}"

    def _close(self, receptacle: str) -> str:
        self.properties["opened"].remove(receptacle)
        return f"You close the {receptacle}."

    def _take(self, thing: str, receptacle: str) -> str:
        self.held = thing
        self.contents[receptacle].remove(thing)
        self._taken_from.add((thing, receptacle))
        self.object_locations.discard((thing, self.location))
        return f"You pick up the {thing} from the {receptacle}."

    def _put(self, thing: str, receptacle: str) -> str:
        self.held = None
        self._taken_from.discard((thing, receptacle))
        # This is a set, because an object that started in two receptacles may still be listed in this one.
        self.contents[receptacle] = sorted({thing, *self.contents[receptacle]}, key=self.game.rank.__getitem__)
        self.object_locations.add((thing, self.location))
        template = "You put the {} in/on the {}." if self.game.old_grammar else "You move the {} to the {}."
        return template.format(thing, receptacle)

    def _treat(self, verb: str, thing: str, receptacle: str) -> str:
        _, gained, lost = TREATMENTS[verb]
        self.properties[gained].add(thing)
        if lost:
            self.properties[lost].discard(thing)
        return f"You {verb} the {thing} using the {receptacle}."

    def _use(self, thing: str) -> str:
        self.properties["istoggled"].add(thing)
        return f"You turn on the {thing}."

    def _slice(self, thing: str) -> str:
        self.properties["issliced"].add(thing)
        return f"You sliced the {thing} with the {self.held}."
