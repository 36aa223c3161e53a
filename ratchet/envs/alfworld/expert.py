"""An expert that searches as a player would: from the text it has seen and where things lay in training games."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ratchet.envs.alfworld.game import Game
from ratchet.envs.base import Advice, Expert, History, Observation

APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
THING = re.compile(r"\ba (\w+ \d+)")
_VIEW = re.compile(r"(?:On the (\w+ \d+),|The (\w+ \d+) is open\. In it,) you see (.*)")
_SENTENCE = re.compile(
    r"(?:(?P<verb>clean|heat|cool) some|(?:put|find) (?P<two>two)|put (?:a|some)(?: (?P<state>clean|hot|cool))?"
    r"|(?P<lamp>look at|examine the)) (?P<thing>\w+) .*?(?P<place>\w+)\.?"
)


def type_of(name: str) -> str:
    return name.partition(" ")[0]


@dataclass(frozen=True, slots=True)
class Errand:
    """What a task sentence asks for. `place` is a lamp's type where `under_lamp` is set."""

    thing: str
    place: str
    treatment: str | None
    under_lamp: bool


def read_errand(sentence: str) -> Errand | None:
    words = _SENTENCE.fullmatch(sentence)
    if words is None:
        return None
    treatment = words["verb"] or {"hot": "heat"}.get(words["state"], words["state"])
    return Errand(words["thing"], words["place"], treatment, under_lamp=bool(words["lamp"]))


class Whereabouts:
    """How often one receptacle of a type held a type of object, among the games that had that object."""

    def __init__(self, games: Iterable[Game]) -> None:
        self._found: dict[str, Counter[str]] = defaultdict(Counter)
        self._searched: dict[str, Counter[str]] = defaultdict(Counter)
        for game in games:
            places = Counter(map(type_of, game.receptacles))
            pairs = {(type_of(thing), place) for place, things in game.contents.items() for thing in things}
            for thing, place in pairs:
                self._found[thing][type_of(place)] += 1
            for thing in {thing for thing, _ in pairs}:
                self._searched[thing].update(places)

    def chance(self, thing: str, place: str) -> float:
        return (self._found[thing][place] + 0.1) / (self._searched[thing][place] + 5)

    def usual_places(self, thing: str) -> list[str]:
        return sorted(self._found[thing], key=lambda place: (-self.chance(thing, place), place))


@dataclass
class Recollection:
    receptacles: list[str]
    seen: dict[str, list[str]] = field(default_factory=dict)
    treated: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    held: str | None = None

    def note(self, text: str) -> None:
        if view := _VIEW.search(text):
            self.seen[view[1] or view[2]] = THING.findall(view[3])
        elif taken := re.match(r"You pick up the (.+) from the (.+)\.", text):
            self.held = taken[1]
            if taken[1] in self.seen.get(taken[2], ()):
                self.seen[taken[2]].remove(taken[1])
        elif put := re.match(r"You (?:move|put) the (.+) (?:to|in/on) the (.+)\.", text):
            self.held = None
            if put[2] in self.seen:
                self.seen[put[2]].append(put[1])
        elif treated := re.match(r"You (clean|heat|cool) the (.+) using", text):
            if treated[1] != "clean":
                self.treated[treated[2]] -= {"heat", "cool"}
            self.treated[treated[2]].add(treated[1])


class AlfworldExpert(Expert):
    def __init__(self, whereabouts: Whereabouts) -> None:
        self._whereabouts = whereabouts

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        errand = read_errand(goal)
        if errand is None:
            return None
        texts = [earlier.text for earlier, _ in history] + [observation.text]
        in_order = sorted(THING.findall(texts[0]), key=lambda name: (type_of(name), int(name.split()[1])))
        memory = Recollection(in_order)
        for text in texts[1:]:
            memory.note(text)
        return _Decision(errand, memory, observation.actions, self._whereabouts).next_step()


@dataclass
class _Decision:
    errand: Errand
    memory: Recollection
    actions: tuple[str, ...]
    whereabouts: Whereabouts

    def next_step(self) -> Advice | None:
        errand, held = self.errand, self.memory.held
        if held is None:
            return self._fetch()
        if type_of(held) != errand.thing:
            return self._get_rid_of(held)
        if errand.under_lamp:
            use = self._offered(rf"use {errand.place} \d+", f"I hold the {errand.thing}, and the lamp is here.")
            return use or self._seek(errand.place)
        if errand.treatment and errand.treatment not in self.memory.treated[held]:
            appliance = APPLIANCES[errand.treatment]
            reason = f"I must {errand.treatment} the {errand.thing} with the {appliance} first."
            treat = self._offered(rf"{errand.treatment} {held} with .*", reason)
            return treat or self._offered(f"go to {appliance} 1", reason)
        place = self._destination()
        reason = f"The {errand.thing} is ready for the {errand.place}."
        return self._offered(rf"(move|put) {held} \S+ {place}", reason) or self._reach(place, reason)

    def _offered(self, pattern: str, reason: str) -> Advice | None:
        return next((Advice(action, reason) for action in self.actions if re.fullmatch(pattern, action)), None)

    def _reach(self, place: str, reason: str) -> Advice | None:
        return self._offered(f"open {place}", f"The {place} is closed.") or self._offered(f"go to {place}", reason)

    def _destination(self) -> str:
        """Both objects of a pair must end in the same receptacle, so prefer one that already has the first."""
        places = [place for place in self.memory.receptacles if type_of(place) == self.errand.place]
        return max(places, key=lambda place: self._shows(place, self.errand.thing), default="")

    def _shows(self, place: str, thing: str) -> bool:
        return thing in map(type_of, self.memory.seen.get(place, ()))

    def _fetch(self) -> Advice | None:
        thing = self.errand.thing
        # Untreated objects at the destination already count towards the goal, and stay there.
        delivered = "" if self.errand.treatment else self._destination()
        take = self._offered(rf"take {thing} \d+ from (?!{delivered}$).*", f"Here is a {thing}, which the task needs.")
        return take or self._seek(thing, leaving=delivered)

    def _seek(self, thing: str, leaving: str = "") -> Advice | None:
        for place in self.memory.receptacles:
            if place != leaving and self._shows(place, thing):
                return self._reach(place, f"I saw a {thing} at the {place}.")
        unseen = [place for place in self.memory.receptacles if place not in self.memory.seen]
        unseen.sort(key=lambda place: -self.whereabouts.chance(thing, type_of(place)))
        for place in unseen:
            if self.whereabouts.chance(thing, type_of(place)) > 0.01 and f"open {place}" in self.actions:
                return Advice(f"open {place}", f"The {place} is closed, and a {thing} may be inside.")
        for place in unseen:
            reason = f"I have not checked the {place}, and a {thing} may be there."
            if advice := self._reach(place, reason) or self._offered(f"examine {place}", reason):
                return advice
        return None

    def _get_rid_of(self, held: str) -> Advice | None:
        reason = f"I do not need the {type_of(held)}, and my hands must be free."
        if advice := self._offered(r"(move|put) .*", reason):
            return advice
        kind = type_of(held)
        untried = [place for place in self.memory.receptacles if not self._refused(place)]
        untried.sort(key=lambda place: -self.whereabouts.chance(kind, type_of(place)))
        return self._reach(untried[0], reason) if untried else None

    def _refused(self, place: str) -> bool:
        return f"examine {place}" in self.actions and f"open {place}" not in self.actions
