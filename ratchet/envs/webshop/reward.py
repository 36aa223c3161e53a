"""The original's reward, with its quirks."""

from collections.abc import Iterable

from rapidfuzz import fuzz, utils

from ratchet.envs.webshop.catalogue import Product
from ratchet.envs.webshop.goals import ShoppingGoal

COLOURS = """alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy camel
camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry cream crystal
dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green grey heather indigo ivory ivy
khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom
mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand sapphire seashell
silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut wheat white wine
yellow""".split()  # noqa: SIM905
# thefuzz, which the original calls, drops these characters before it compares.
_LATIN_1 = dict.fromkeys(range(128, 256))

Wish = str | tuple[str, str]


def purchase_reward(goal: ShoppingGoal, wanted: Product, bought: Product, chosen: Iterable[str]) -> float:
    values, options = list(chosen), wishes(goal)
    met = (
        sum(_has_attribute(bought, attribute) for attribute in goal.attributes)
        + sum(any(option_matches(wish, value) for value in values) for wish in options)
        + (bought.price <= goal.price_upper)
    )
    return met / (len(goal.attributes) + len(options) + 1) * _type_reward(wanted, bought)


def wishes(goal: ShoppingGoal) -> list[Wish]:
    return list(goal.goal_options.items() if isinstance(goal.goal_options, dict) else goal.goal_options)


def option_matches(wish: Wish, value: str) -> bool:
    return _alike(_by_colour(wish), _by_colour(value))


def _by_colour(option: Wish) -> str:
    # For a (name, value) pair `in` asks for equality, not for a substring, exactly as in the original.
    return next((colour for colour in COLOURS if colour in option), str(option))


def _alike(first: str, second: str) -> bool:
    cleaned = (utils.default_process(text.translate(_LATIN_1)) for text in (first, second))
    return round(fuzz.token_set_ratio(*cleaned)) > 85


def _has_attribute(product: Product, attribute: str) -> bool:
    texts = (product.title, " ".join(product.bullets), product.description)
    return any(_alike(own, attribute) for own in product.attributes) or any(attribute in text.lower() for text in texts)


def _type_reward(wanted: Product, bought: Product) -> float:
    overlap = len({*wanted.nouns} & {*bought.nouns}) / len(wanted.nouns) if wanted.nouns else 0.2
    if overlap < 0.1:
        return 0.1 if overlap else 0.0
    shared_categories = _categories(wanted) & _categories(bought)
    return 1.0 if wanted.query == bought.query or len(shared_categories) >= 2 or overlap > 0.2 else 0.5


def _categories(product: Product) -> set[str]:
    return {segment.strip() for segment in product.product_category.split("›")}
