"""Generates games of all six task types in the official file format."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from ratchet.common.seeds import generator
from ratchet.envs.alfworld.env import GAMES_FOLDER
from ratchet.envs.alfworld.game import GAME_FILE
from ratchet.envs.alfworld.sample_rules import DOMAIN, grammar

GAME_COUNTS = {"train": 2400, "valid_train": 200, "valid_seen": 100, "valid_unseen": 100}
SEEN_FLOOR_PLANS, UNSEEN_FLOOR_PLANS = range(30), range(30, 36)

# Maps each type of receptacle to the most of them that one room has.
FURNITURE = {
    "kitchen": "CounterTop:3 Cabinet:7 Drawer:4 DiningTable:1 Shelf:2 StoveBurner:3 Fridge:1 Microwave:1 SinkBasin:1 "
    "GarbageCan:1",
    "bathroom": "CounterTop:2 Cabinet:4 Drawer:3 Shelf:2 Toilet:1 Cart:1 SinkBasin:2 GarbageCan:1",
    "bedroom": "Bed:1 Desk:2 Dresser:1 SideTable:2 Drawer:5 Shelf:4 Safe:1 GarbageCan:1",
    "lounge": "Sofa:1 ArmChair:2 CoffeeTable:1 SideTable:2 Dresser:1 Drawer:4 Shelf:3 Cabinet:3 GarbageCan:1",
}
# Maps each object to the receptacles that can hold it, likeliest first.
BELONGINGS = {
    "kitchen": {
        "Apple Tomato Potato Egg": "Fridge CounterTop DiningTable SinkBasin Microwave GarbageCan",
        "Bread Lettuce": "CounterTop DiningTable Fridge GarbageCan",
        "Mug Cup Bowl Plate": "Cabinet CounterTop Shelf DiningTable SinkBasin Fridge Microwave",
        "Pan Pot Kettle": "StoveBurner CounterTop Cabinet DiningTable",
        "Fork Spoon Spatula Ladle": "Drawer CounterTop DiningTable SinkBasin",
        "SaltShaker PepperShaker": "Shelf CounterTop Cabinet Drawer DiningTable",
    },
    "bathroom": {
        "SoapBar Cloth DishSponge": "CounterTop SinkBasin Cart Cabinet Drawer Toilet",
        "Candle SprayBottle SoapBottle": "Shelf CounterTop Toilet Cabinet Cart GarbageCan",
        "ToiletPaper TissueBox": "Toilet Cabinet Shelf Drawer GarbageCan",
    },
    "bedroom": {
        "Book Laptop Pillow TeddyBear": "Bed Desk Dresser SideTable",
        "Pen Pencil CD": "Desk Drawer Shelf SideTable GarbageCan",
        "AlarmClock CellPhone": "SideTable Desk Dresser Shelf",
        "CreditCard KeyChain": "Drawer Dresser Safe Shelf Desk",
    },
    "lounge": {
        "RemoteControl Newspaper Pillow": "Sofa ArmChair CoffeeTable SideTable Drawer",
        "Vase Statue Box": "Shelf Dresser CoffeeTable Cabinet SideTable",
        "Watch KeyChain CreditCard": "SideTable CoffeeTable Drawer Dresser Sofa",
    },
}
OPENABLE = ("Cabinet", "Drawer", "Fridge", "Microwave", "Safe")
ABILITIES = {
    "clean": "Apple Tomato Potato Lettuce Mug Cup Bowl Plate Pan Pot Fork Spoon Spatula Ladle SoapBar Cloth DishSponge",
    "heat": "Apple Tomato Potato Egg Bread Mug Cup Plate",
    "cool": "Apple Tomato Potato Egg Bread Lettuce Mug Cup Bowl Plate Pan Pot",
}
STATES = {"clean": "isClean", "heat": "isHot", "cool": "isCool"}
LAMP = "DeskLamp"


@dataclass(frozen=True)
class TaskType:
    name: str
    rooms: tuple[str, ...]
    sentences: tuple[str, str]
    treatment: str | None = None


PAIR = TaskType("pick_two_obj_and_place", (*FURNITURE,), ("put two {} in {}.", "find two {} and put them in {}."))
LOOK = TaskType(
    "look_at_obj_in_light", ("bedroom", "lounge"), ("look at {} under the {}.", "examine the {} with the {}.")
)
TASK_TYPES = (
    TaskType("pick_and_place_simple", (*FURNITURE,), ("put a {} in {}.", "put some {} on {}.")),
    PAIR,
    LOOK,
    *(
        TaskType(
            f"pick_{verb}_then_place_in_recep",
            rooms,
            (f"put a {state} {{}} in {{}}.", f"{verb} some {{}} and put it in {{}}."),
            verb,
        )
        for verb, state, rooms in (
            ("clean", "clean", ("kitchen", "bathroom")),
            ("heat", "hot", ("kitchen",)),
            ("cool", "cool", ("kitchen",)),
        )
    ),
)


def write_sample(folder: Path) -> None:
    for split, count in GAME_COUNTS.items():
        plans = UNSEEN_FLOOR_PLANS if split == "valid_unseen" else SEEN_FLOOR_PLANS
        for number in range(count):
            rng = generator("alfworld sample", split, number)
            name, game = _game(TASK_TYPES[number % len(TASK_TYPES)], rng.choice(plans), rng)
            path = folder / GAMES_FOLDER / split / name / f"trial_{number:04}" / GAME_FILE
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps(game), encoding="utf-8")


def _type_of(entity: str) -> str:
    return entity.partition("_")[0].replace("Sink", "SinkBasin")


def _floor_plan(room: str, plan: int) -> list[str]:
    rng = generator("alfworld floor plan", room, plan)
    pieces = [piece.split(":") for piece in FURNITURE[room].split()]
    return [
        f"Sink_bar_{number}_bar_SinkBasin" if kind == "SinkBasin" else f"{kind}_bar_{number}"
        for kind, most in pieces
        for number in range(rng.randint(1, int(most)))
    ]


def _game(task: TaskType, plan: int, rng: random.Random) -> tuple[str, dict[str, object]]:
    room = rng.choice(task.rooms)
    receptacles = _floor_plan(room, plan)
    homes = {thing: places.split() for things, places in BELONGINGS[room].items() for thing in things.split()}
    wanted = rng.choice([thing for thing in homes if not task.treatment or thing in ABILITIES[task.treatment].split()])
    target = LAMP if task is LOOK else rng.choice(homes[wanted])

    placed = {}
    for thing, places in homes.items():
        # The wanted object never starts at its destination, or the game could be won before it began.
        allowed = [place for place in places if (thing, place) != (wanted, target)]
        for number in range(rng.randint(1 + (task is PAIR), 3) if thing == wanted else rng.randint(0, 2)):
            [place] = rng.choices(allowed, weights=[0.55**rank for rank in range(len(allowed))])
            placed[f"{thing}_bar_{number}"] = rng.choice([r for r in receptacles if _type_of(r) == place])
    if room in LOOK.rooms:
        stands = [r for r in receptacles if _type_of(r) in ("Desk", "Dresser", "SideTable")]
        placed[f"{LAMP}_bar_0"] = rng.choice(stands)

    return f"{task.name}-{wanted}-None-{target}-{plan}", {
        "pddl_domain": DOMAIN,
        "grammar": grammar(rng.choice(task.sentences).format(wanted.lower(), target.lower())),
        "pddl_problem": _problem(receptacles, placed, homes, _goal(task, wanted, target)),
        "solvable": True,
    }


def _problem(receptacles: list[str], placed: dict[str, str], homes: dict[str, list[str]], goal: str) -> str:
    declarations = {
        "agent": ["agent1"],
        "location": [f"loc_bar_{number}" for number in range(len(receptacles) + 1)],
        "receptacle": receptacles,
        "object": list(placed),
        "otype": [f"{thing}Type" for thing in (*homes, LAMP)],
        "rtype": sorted({f"{kind}Type" for kind in (*map(_type_of, receptacles), "SinkBasin", "Microwave", "Fridge")}),
    }
    facts = ["atLocation agent1 loc_bar_0"]
    for number, receptacle in enumerate(receptacles, start=1):
        kind = _type_of(receptacle)
        facts += [f"receptacleType {receptacle} {kind}Type", f"receptacleAtLocation {receptacle} loc_bar_{number}"]
        facts += [f"openable {receptacle}"] * (kind in OPENABLE)
    for thing, receptacle in placed.items():
        kind = _type_of(thing)
        facts += [f"objectType {thing} {kind}Type", f"inReceptacle {thing} {receptacle}"]
        facts += [f"toggleable {thing}" if kind == LAMP else f"pickupable {thing}"]
        facts += [f"{verb}able {thing}" for verb, kinds in ABILITIES.items() if kind in kinds.split()]
    facts += [f"canContain {place}Type {thing}Type" for thing, places in homes.items() for place in places]
    objects = "\n".join(f"{name} - {kind}" for kind, names in declarations.items() for name in names)
    init = "\n".join(f"({fact})" for fact in facts)
    return f"(define (problem sample)\n(:domain alfred)\n(:objects\n{objects})\n(:init\n{init})\n(:goal {goal}))\n"


def _goal(task: TaskType, wanted: str, target: str) -> str:
    if task is LOOK:
        variables = "?a - agent ?l - location ?r - receptacle ?lamp - object ?o - object"
        conditions = (
            f"(objectType ?lamp {target}Type) (toggleable ?lamp) (isToggled ?lamp) (inReceptacle ?lamp ?r) "
            f"(receptacleAtLocation ?r ?l) (atLocation ?a ?l) (objectType ?o {wanted}Type) (holds ?a ?o)"
        )
    else:
        things = ("?o", "?other") if task is PAIR else ("?o",)
        variables = "?r - receptacle " + " ".join(f"{thing} - object" for thing in things)
        conditions = " ".join(
            f"(objectType {thing} {wanted}Type) (receptacleType ?r {target}Type) (inReceptacle {thing} ?r)"
            for thing in things
        )
        if task is PAIR:
            conditions += " (not (= ?o ?other))"
        if task.treatment:
            conditions += f" ({task.treatment}able ?o) ({STATES[task.treatment]} ?o)"
    return f"(exists ({variables}) (and {conditions}))"
