"""The PDDL domain and TextWorld grammar of the sample games, so that the official engine can play them too."""

import json

from ratchet.envs.alfworld.engine import DESCRIPTIONS, WELCOME

_AT = "(atLocation ?a ?l) (receptacleAtLocation ?r ?l)"
_REACHABLE = "(or (not (openable ?r)) (opened ?r))"
_AT_RECEPTACLE = "?a - agent ?l - location ?r - receptacle"
_WITH_OBJECT = f"{_AT_RECEPTACLE} ?o - object"
_CONTENTS = "[{o.indefinite + ' ' + o.name | inreceptacle(o:object, r:receptacle)}]"
_FACING = "atlocation(a:agent, l:location) & receptacleatlocation(r:receptacle, l:location)"


def _treatment(verb: str, appliance: str, effect: str) -> tuple[str, str, str, str, str]:
    return (
        f"{verb} {{o}} with {{r}}",
        _WITH_OBJECT,
        f"{_AT} (holds ?a ?o) ({verb}able ?o) (receptacleType ?r {appliance}Type)",
        effect,
        f"You {verb} the {{o.name}} using the {{r.name}}.",
    )


# name: (command, parameters, precondition, effect, feedback)
_ACTIONS = {
    "look": ("look", "?a - agent ?l - location", "(atLocation ?a ?l)", "(checked ?l)", "#around#"),
    "inventory": ("inventory", "?a - agent", "", "(checked ?a)", "#carried#"),
    "examineReceptacle": ("examine {r}", _AT_RECEPTACLE, _AT, "(checked ?r)", "#inside#"),
    "examineObject": ("examine {o}", "?a - agent ?o - object", "(holds ?a ?o)", "(checked ?o)", "#state#"),
    "GotoLocation": (
        "go to {r}",
        f"{_AT_RECEPTACLE} ?from - location",
        "(atLocation ?a ?from) (receptacleAtLocation ?r ?l)",
        "(not (atLocation ?a ?from)) (atLocation ?a ?l)",
        "You arrive at {r.name}. #inside#",
    ),
    "OpenObject": (
        "open {r}",
        _AT_RECEPTACLE,
        f"{_AT} (openable ?r) (not (opened ?r))",
        "(opened ?r)",
        "You open the {r.name}. #inside#",
    ),
    "CloseObject": (
        "close {r}",
        _AT_RECEPTACLE,
        f"{_AT} (opened ?r)",
        "(not (opened ?r))",
        "You close the {r.name}.",
    ),
    "PickupObject": (
        "take {o} from {r}",
        _WITH_OBJECT,
        f"{_AT} {_REACHABLE} (inReceptacle ?o ?r) (pickupable ?o) (not (holdsAny ?a))",
        "(holds ?a ?o) (holdsAny ?a) (not (inReceptacle ?o ?r))",
        "You pick up the {o.name} from the {r.name}.",
    ),
    "PutObject": (
        "move {o} to {r}",
        f"{_WITH_OBJECT} ?ot - otype ?rt - rtype",
        f"{_AT} {_REACHABLE} (holds ?a ?o) (objectType ?o ?ot) (receptacleType ?r ?rt) (canContain ?rt ?ot)",
        "(inReceptacle ?o ?r) (not (holds ?a ?o)) (not (holdsAny ?a))",
        "You move the {o.name} to the {r.name}.",
    ),
    "CleanObject": _treatment("clean", "SinkBasin", "(isClean ?o)"),
    "HeatObject": _treatment("heat", "Microwave", "(isHot ?o) (not (isCool ?o))"),
    "CoolObject": _treatment("cool", "Fridge", "(isCool ?o) (not (isHot ?o))"),
    "ToggleObject": (
        "use {o}",
        _WITH_OBJECT,
        f"{_AT} (inReceptacle ?o ?r) (toggleable ?o)",
        "(isToggled ?o) (checked ?o)",
        "You turn on the {o.name}.",
    ),
}
_OBJECT_PROPERTIES = "pickupable toggleable isToggled cleanable isClean heatable isHot coolable isCool checked"
_PREDICATES = (
    "(atLocation ?a - agent ?l - location) (receptacleAtLocation ?r - receptacle ?l - location) "
    "(openable ?r - receptacle) (opened ?r - receptacle) (inReceptacle ?o - object ?r - receptacle) "
    "(receptacleType ?r - receptacle ?t - rtype) (objectType ?o - object ?t - otype) "
    "(canContain ?rt - rtype ?ot - otype) (holds ?a - agent ?o - object) (holdsAny ?a - agent) "
    + " ".join(f"({name} ?o - object)" for name in _OBJECT_PROPERTIES.split())
)

DOMAIN = (
    "(define (domain alfred)\n(:requirements :adl :typing)\n(:types agent location receptacle object rtype otype)\n"
    f"(:predicates {_PREDICATES})\n"
    + "".join(
        f"(:action {name} :parameters ({parameters})\n :precondition (and {precondition})\n :effect (and {effect}))\n"
        for name, (_, parameters, precondition, effect, _) in _ACTIONS.items()
    )
    + ")\n"
)

# symbol: alternatives as (condition, text), of which the first that holds is used
_RULES = {
    "intro": [("", f"{WELCOME}\n\n#around#\n\n#task#")],
    "around": [
        (_FACING, f"You are facing the [{{r.name | {_FACING}}}]. Next to it, you see nothing."),
        (
            "",
            "You are in the middle of a room. Looking quickly around you, you see "
            "[{r.indefinite + ' ' + r.name | receptacleatlocation(r:receptacle, l:location)}].",
        ),
    ],
    "carried": [
        ("holdsany(a:agent)", "You are carrying: [{o.indefinite + ' ' + o.name | holds(a:agent, o:object)}]."),
        ("", "You are not carrying anything."),
    ],
    "inside": [
        ("opened(r:receptacle)", f"The {{r.name}} is open. In it, you see {_CONTENTS}."),
        ("openable(r:receptacle)", "The {r.name} is closed."),
        ("", f"On the {{r.name}}, you see {_CONTENTS}."),
    ],
    "state": [
        (" & ".join(f"{name}(o:object)" for name in properties), text.format("{o.name}"))
        for properties, text in DESCRIPTIONS
        if "issliced" not in properties
    ],
    "list_empty": [("", "nothing")],
    "list_separator": [("", ", ")],
    "list_last_separator": [("", ", and ")],
    **{f"{name}.feedback": [("", action[-1])] for name, action in _ACTIONS.items()},
}


def grammar(sentence: str) -> str:
    rules = {
        symbol: [{"condition": condition, "rhs": text} if condition else {"rhs": text} for condition, text in options]
        for symbol, options in {"task": [("", f"Your task is to: {sentence}")], **_RULES}.items()
    }
    commands = "".join(
        f'action {name} {{\n template :: "{action[0]}";\n feedback :: "#{name}.feedback#";\n}}\n'
        for name, action in _ACTIONS.items()
    )
    return f'grammar :: """\n{json.dumps(rules)}\n""";\n{commands}'
