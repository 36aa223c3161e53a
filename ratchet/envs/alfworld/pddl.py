"""Reads the facts and the goal of an ALFWorld problem."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

Facts = dict[str, list[tuple[str, ...]]]
"""Each predicate with the arguments for which it holds."""

MAX_DEPTH = 100
_STEP = {"(": 1, ")": -1}
_ATOM = re.compile(r"\(\s*+(\w++|=)\s++([^()]*+)\)")
_PLACED = ("inreceptacle", "objecttype", "receptacletype")
_TREATED = {"isclean": "cleanable", "ishot": "heatable", "iscool": "coolable"}
_UNDER_LAMP = (
    *("objecttype", "toggleable", "istoggled", "receptacleatlocation", "atlocation", "inreceptacle"),
    *("objecttype", "holds"),
)


@dataclass(frozen=True, slots=True)
class PddlGoal:
    """Put `count` objects of a type in one receptacle of a type, or hold one by a lamp that has been switched on."""

    object_type: str
    receptacle_type: str | None = None
    lamp_type: str | None = None
    count: int = 1
    properties: tuple[str, ...] = ()


def read_problem(problem: str) -> tuple[Facts, PddlGoal]:
    """Raises ValueError for anything but a problem with one of ALFWorld's six goals."""
    text = re.sub(r";.*", "", problem).lower()
    _check_parentheses(text)
    _, has_init, rest = text.partition("(:init")
    init, has_goal, goal = rest.partition("(:goal")
    if not (has_init and has_goal):
        raise ValueError("its problem lacks :init or :goal")
    facts: Facts = defaultdict(list)
    for predicate, arguments in _ATOM.findall(init):
        facts[predicate].append(tuple(arguments.split()))
    return facts, _read_goal(goal)


def _check_parentheses(text: str) -> None:
    """Facts are picked out by a pattern, which would pass over one that has lost a parenthesis."""
    if text.count("(") != text.count(")"):
        raise ValueError("the parentheses of its problem do not pair up")
    if max(accumulate(map(_STEP.__getitem__, re.findall(r"[()]", text))), default=0) > MAX_DEPTH:
        raise ValueError(f"its problem is nested deeper than the limit, {MAX_DEPTH} levels")


def _read_goal(text: str) -> PddlGoal:
    atoms = [(predicate, arguments.split()) for predicate, arguments in _ATOM.findall(text)]
    shape = sorted(predicate for predicate, _ in atoms)
    objects = [arguments[-1] for predicate, arguments in atoms if predicate == "objecttype"]
    places = [arguments[-1] for predicate, arguments in atoms if predicate == "receptacletype"]
    negations = len(re.findall(r"\(\s*+(?:not|or|imply|forall)\b", text))
    if negations == shape.count("="):
        if shape == sorted(_UNDER_LAMP):
            return PddlGoal(objects[1], lamp_type=objects[0])
        if shape == sorted(_PLACED):
            return PddlGoal(objects[0], places[0])
        if shape == sorted((*_PLACED, *_PLACED, "=")) and len({*objects}) == len({*places}) == 1:
            return PddlGoal(objects[0], places[0], count=2)
        for state, ability in _TREATED.items():
            if shape == sorted((*_PLACED, state, ability)):
                return PddlGoal(objects[0], places[0], properties=(state, ability))
    raise ValueError("its goal is not one of ALFWorld's six task types")
