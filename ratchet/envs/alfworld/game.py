"""A game file, read into the parts that stay the same throughout an episode."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.envs.alfworld import dialects
from ratchet.envs.alfworld.pddl import Facts, PddlGoal, read_problem
from ratchet.storage.files import read_json

GAME_FILE = "game.tw-pddl"
_PROPERTIES = (
    *("openable", "opened", "pickupable", "toggleable", "istoggled", "isreceptacleobject"),
    *("cleanable", "heatable", "coolable", "sliceable", "isclean", "ishot", "iscool", "issliced"),
)


@dataclass(frozen=True, slots=True)
class Game:
    """Things go by the names that the player sees (`apple 2`). Every list is in the order in which it is shown."""

    sentence: str
    goal: PddlGoal
    old_grammar: bool
    help_text: str | None
    sinks: tuple[str, ...]
    """The receptacle types in which things can be cleaned."""
    rank: dict[str, int]
    types: dict[str, str]
    start: str
    receptacles: dict[str, str]
    """Each receptacle's location."""
    contents: dict[str, list[str]]
    nested: dict[str, list[str]]
    object_locations: frozenset[tuple[str, ...]]
    can_contain: frozenset[tuple[str, ...]]
    properties: dict[str, frozenset[str]]


class UnknownRulesError(RatchetError):
    """The fast engine does not know the game's rules, though the game itself may be sound."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"Ratchet's own engine cannot play {path}: {cause}. "
            "Use the official one, with `envs.alfworld.engine: official`."
        )


def load_game(path: Path) -> Game:
    return parse_game(read_json(path), path)


def parse_game(record: Any, path: Path) -> Game:
    for key in ("pddl_domain", "grammar", "pddl_problem"):
        if not (isinstance(record, dict) and isinstance(record.get(key), str)):
            raise RatchetError(f"{path} is not an ALFWorld game: it has no {key} text.")
    if dialects.dialect(record["pddl_domain"], record["grammar"]) not in dialects.KNOWN:
        raise UnknownRulesError(path, "its domain or grammar is not one that it knows")
    try:
        return _build(record["pddl_domain"], record["grammar"], *read_problem(record["pddl_problem"]))
    except (KeyError, IndexError, ValueError) as error:
        raise UnknownRulesError(path, error) from error


def _build(domain: str, grammar: str, facts: Facts, goal: PddlGoal) -> Game:
    names = display_names({entity for rows in facts.values() for row in rows for entity in row})
    rank = {name: position for position, name in enumerate(names.values())}

    def named(predicate: str) -> list[tuple[str, ...]]:
        return [tuple(names[entity] for entity in row) for row in sorted(set(facts[predicate]))]

    def by_holder(predicate: str) -> dict[str, list[str]]:
        held = defaultdict(list)
        for thing, holder in named(predicate):
            held[holder].append(thing)
        return dict(held)

    sentence = dialects.task_sentence(grammar)
    # These characters would make the sentence a template, which only the official engine can fill.
    if sentence is None or re.search(r"[#{\[]", sentence):
        raise ValueError("its grammar has no plain task sentence")
    return Game(
        sentence=sentence,
        goal=goal,
        old_grammar="put {o} in/on {r}" in grammar,
        help_text=dialects.help_text(grammar),
        sinks=tuple(sink.lower() for sink in re.findall(r"(?m)^[^;\n]*\?r (Sink\w*Type)", domain)),
        rank=rank,
        types={row[0]: row[1] for row in named("objecttype") + named("receptacletype")},
        start=named("atlocation")[0][1],
        receptacles={row[0]: row[1] for row in named("receptacleatlocation")},
        contents=by_holder("inreceptacle"),
        nested=by_holder("inreceptacleobject"),
        object_locations=frozenset(named("objectatlocation")),
        can_contain=frozenset(facts["cancontain"]),
        properties={name: frozenset(names[row[0]] for row in facts[name]) for name in _PROPERTIES},
    )


def display_names(ids: Iterable[str]) -> dict[str, str]:
    """Name things as ALFWorld does: sort the ids, then count down in each type. Types and the agent keep their ids."""
    stems = {
        entity: entity.partition("_bar_")[0] + ("basin" if "basin" in entity else "") if "_bar_" in entity else None
        for entity in sorted(ids)
    }
    remaining = Counter(stems.values())
    names = {}
    for entity, stem in stems.items():
        names[entity] = f"{stem} {remaining[stem]}" if stem else entity
        remaining[stem] -= 1
    return names
