"""Procedures for the tasks that grow plants, cross them or tell their life stages."""

import re

from ratchet.envs.scienceworld.procedures.player import Player, Steps, StuckError, parse

_STAGES = ("seed", "seedling", "adult", "reproducing")
_ORGANS = {"flower": r"you see: .*?an? ([\w ]+ flower)", "leaf": r"with ([\w ]+ leaves)", "plant": r"(\w+ height)"}
_POT = re.compile(r"an? ((?:self watering )?flower pot \d+) \(containing (.*)\)")


def grow_plant(player: Player) -> Steps[None]:
    seed, [pot] = yield from _fetch_and_sow(player, 1)
    yield from player.do(f"focus on {seed} in {pot}", "The task tells me to focus on a seed.")
    while True:
        yield from player.wait("the plant to grow")


def grow_fruit(player: Player) -> Steps[None]:
    fruit = parse(r"focus on the grown (.+?)\.", player.goal)[1]
    yield from _fetch_and_sow(player, 2)
    yield from _release_bees(player)
    yield from _await_on_plant(player, rf"\ban? (?:\w+ )?{fruit}[,.]", "fruit")
    reason = f"The {fruit} has grown on its plant."
    yield from player.do(f"focus on {fruit}", reason, preferring=f"on {fruit} (in {fruit}")


def determine_dominance(player: Player) -> Steps[None]:
    """Cross the two seeds of the jar. They breed true for the trait, so their offspring shows the dominant form."""
    value, organ, aspect, plant = parse(r"whether (\w+) (\w+) (\w+) is .* in the (.+?) plant", player.goal).groups()
    dominant, recessive = parse(r"on the (\w+ box)\..* on the (\w+ box)\.", player.goal).groups()
    seed = f"{plant} seed"
    yield from player.go_looking("greenhouse", "seeds")
    pots = [*_pots((yield from player.look_for("seeds and flower pots")))]
    for pot in pots[:2]:
        yield from _sow(player, seed, "seed jar", pot)
    yield from _release_bees(player)
    parent = yield from _await_on_plant(player, seed, "seeds")
    if organ == "seed":
        offspring = parse(rf"you see: .*?an? ([\w ]*{seed})", _pots(player.text)[parent])[1]
    else:
        yield from _sow(player, seed, parent, pots[2])
        offspring = yield from _await_trait(player, pots[2], organ)
    shows = value in offspring.split()
    sight, verdict, box = ("shows", "dominant", dominant) if shows else ("lacks", "recessive", recessive)
    trait = f"{value} {organ} {aspect}"
    evidence = f"A first cross shows the dominant form, and this one ({offspring}) {sight} the {trait}."
    reason = f"{evidence} The trait is {verdict}, so the answer is the {box}."
    yield from player.do(f"focus on {box}", reason)


def tell_life_stages(player: Player) -> Steps[None]:
    plant = parse(r"life stages of the (.+?) plant", player.goal)[1]
    yield from player.go_as_told("outside", "plants")
    for stage in _STAGES:
        pots = _pots((yield from player.look_for(f"the {stage} stage")))
        name, sign = (f"{plant} seed",) * 2 if stage == "seed" else (f"{plant} tree", f"tree in the {stage} stage")
        pot = next((pot for pot, contents in pots.items() if sign in contents), None)
        if pot is None:
            raise StuckError
        yield from player.do(f"focus on {name} in {pot}", f"The {stage} stage comes next, and it is in {pot}.")


def _pots(room: str) -> dict[str, str]:
    """Read from the description of a room what each flower pot holds."""
    return dict(_POT.findall(room))


def _fetch_and_sow(player: Player, count: int) -> Steps[tuple[str, list[str]]]:
    """Return the name of the seeds, and the pots that they went into."""
    yield from player.go_as_told(parse(r"Seeds can be found in the (.+?)\.", player.goal)[1], "seeds")
    yield from player.look_for("the seeds")
    yield from player.take("seed jar", "sow its seeds")
    yield from player.go_looking("greenhouse", "flower pots")
    contents = _pots((yield from player.look_for("flower pots and soil")))
    pots = list(contents)[:count]
    yield from _fill_with_soil(player, [pot for pot in pots if "soil" not in contents[pot]])
    said = yield from player.do("look at seed jar", "I check which seeds the seed jar holds.")
    seed = parse(r"containing an? (.+? seed)", said)[1]
    for pot in pots:
        yield from _sow(player, seed, "seed jar", pot)
    return seed, pots


def _fill_with_soil(player: Player, pots: list[str]) -> Steps[None]:
    """The greenhouse may have loose soil for one pot. The rest has to be dug up."""
    to_dig = len(pots) - ("soil" in player.objects)
    if to_dig > 0:
        if "shovel" not in player.objects:
            yield from player.go_looking("outside", "a shovel")
        yield from player.take("shovel", "dig up soil")
        yield from player.go_looking("outside", "soil")
        for _ in range(to_dig):
            yield from player.do("use shovel on ground", "Digging will give me soil for a flower pot.")
            yield from player.take("soil", "fill a flower pot", preferring="soil (in outside")
        yield from player.go_looking("greenhouse", "flower pots")
    for number, pot in enumerate(pots):
        source = "soil (in inventory" if number < to_dig else "soil (in greenhouse"
        yield from player.do(f"move soil to {pot}", f"A seed will need soil in {pot}.", preferring=source)


def _sow(player: Player, seed: str, source: str, pot: str) -> Steps[None]:
    action = f"move {seed} in {source} to {pot}" if source == "seed jar" else f"move {seed} to {pot}"
    yield from player.do(action, f"I sow one {seed} in {pot}.", preferring=source)


def _release_bees(player: Player) -> Steps[None]:
    for room in ("hallway", "outside"):
        yield from player.do(f"close door to {room}", f"Closing the door to the {room} will keep the bees in here.")
    yield from player.do("open bee hive", "The bees can carry pollen between the plants that I have sown.")


def _await_on_plant(player: Player, pattern: str, crop: str) -> Steps[str]:
    """Return the pot of the first plant that bears the crop."""
    # Plants take this long to flower, so an earlier look would waste a turn.
    for _ in range(3):
        yield from player.wait("the plants to grow")
    while True:
        yield from player.wait(f"the plants to bear {crop}")
        for pot, contents in _pots((yield from player.look_for(f"{crop} on the plants"))).items():
            if re.search(pattern, contents.partition("you see:")[2]):
                return pot


def _await_trait(player: Player, pot: str, organ: str) -> Steps[str]:
    """Return the words that describe an organ of the plant in a pot, once it has grown one."""
    while True:
        yield from player.wait("the offspring to grow")
        said = yield from player.do(f"look at {pot}", f"I check the offspring that I have sown in {pot}.")
        if found := re.search(_ORGANS[organ], said):
            return found[1]
