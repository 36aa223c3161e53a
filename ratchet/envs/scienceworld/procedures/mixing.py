"""Procedures for the tasks that mix paints or follow a recipe."""

from ratchet.envs.scienceworld.procedures.player import Player, Steps, StuckError, parse
from ratchet.envs.scienceworld.procedures.substances import POT, draw_water, put_in_pot, take_pot

_PRIMARIES = {"green": ("blue", "yellow"), "orange": ("red", "yellow"), "violet": ("red", "blue")}


def mix_paint(player: Player) -> Steps[None]:
    colour = parse(r"create (\S+) paint", player.goal)[1]
    secondary = parse("|".join(_PRIMARIES), colour)[0]
    yield from player.go_looking("art studio", "paint")
    vessel = parse(r"an? ([\w ]+) \(containing nothing\)", (yield from player.look_for("an empty container")))[1]
    first, second = _PRIMARIES[secondary]
    for primary in (first, second):
        reason = f"Mixing {first} and {second} paint gives {secondary}."
        yield from player.do(f"pour cup containing {primary} paint in {vessel}", reason)
    yield from _mix_and_focus(player, vessel, f"{secondary} paint")
    if colour == secondary:
        return
    primary = colour.replace(secondary, "").strip("-")
    for store in ("cupboard", "closet"):
        if not any(f"cup containing {primary} paint" in name for name in player.objects):
            yield from player.open_for(store, f"{primary} paint")
    reason = f"Mixing {secondary} and {primary} paint gives {colour}."
    yield from player.do(f"pour cup containing {primary} paint in {vessel}", reason)
    yield from _mix_and_focus(player, vessel, f"{colour} paint")


def follow_recipe(player: Player) -> Steps[None]:
    product, room = parse(r"substance '(.+?)'\. .* near the (.+?)\.", player.goal).groups()
    yield from take_pot(player, "ingredients")
    yield from player.go_as_told(room, "recipe")
    yield from player.take("recipe", "read it wherever I am")
    recipe = yield from _read_recipe(player)
    ingredients = parse(r"you need to mix (.+)\.", recipe)[1].split(", ")
    # The ingredients that lie near the recipe are fetched first.
    for ingredient in sorted(ingredients, key=lambda name: name == "water" or name.endswith(" paint")):
        yield from _recall(player, recipe)
        if ingredient == "water":
            yield from draw_water(player)
            continue
        if ingredient.endswith(" paint"):
            yield from player.go_looking("art studio", "paint")
        for place in dict.fromkeys([player.room, "kitchen"]):
            yield from player.go_looking(place, "ingredients")
            if not player.sees(ingredient):
                yield from player.look_for("the ingredients")
            if player.sees(ingredient):
                break
        else:
            raise StuckError
        is_in_jar = f"glass jar (containing a substance called {ingredient})" in player.text
        if is_in_jar and ingredient not in player.objects:
            yield from player.open_for("glass jar", ingredient)
        yield from _recall(player, recipe)
        reason = f"The recipe calls for {ingredient}."
        # Of the ingredients, only paint comes in a cup from which it can be poured.
        yield from put_in_pot(player, ingredient, reason, pour=ingredient.endswith(" paint"))
    yield from _recall(player, recipe)
    yield from _mix_and_focus(player, POT, product)


def _read_recipe(player: Player) -> Steps[str]:
    return (yield from player.do("read recipe", "The recipe says what goes into the mixture."))


def _recall(player: Player, recipe: str) -> Steps[None]:
    """Read the recipe again once it has left the prompt, since the next action could not be told without it."""
    if not player.still_shows(recipe):
        yield from _read_recipe(player)


def _mix_and_focus(player: Player, vessel: str, product: str) -> Steps[None]:
    said = yield from player.do(f"mix {vessel}", f"I have put all that the {product} needs into the {vessel}.")
    if "produce" not in said:
        raise StuckError
    yield from player.do(f"focus on {product} in {vessel}", f"The mixing has produced the {product}.")
