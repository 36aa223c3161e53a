"""Generates a shop in the official file format."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratchet.common.seeds import generator
from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.pinning import pin
from ratchet.storage.files import write_json

PRODUCT_COUNT = 400
COLOURS = "black,white,navy,red,olive,teal,beige,maroon,silver,pink,purple,yellow,khaki,ivory,brown,orange"
TRINKETS = "stickers,posters,magnets,keyrings,postcards,badges"
SYLLABLES = "bel,cor,dun,fen,gal,hob,kir,lum,mar,nov,pel,quin,ros,tav,ver,wil"


@dataclass(frozen=True)
class Aisle:
    category: str
    goods: str
    attributes: str
    options: dict[str, str]


AISLES = (
    Aisle(
        "fashion",
        "shirts,hoodies,jackets,leggings,sweaters,shorts",
        "machine wash,slim fit,long sleeve,quick drying,soft cotton,water resistant,loose fit,side pockets",
        {"Color": COLOURS, "Size": "petite,small,medium,large,tall,plus", "Fit": "men,women,youth"},
    ),
    Aisle(
        "garden",
        "rugs,curtains,lamps,cushions,bookcases",
        "easy clean,hand woven,solid wood,fade resistant,easy assemble,space saving,non slip,mid century",
        {"Color": COLOURS, "Shape": "round,square,oval,narrow,wide"},
    ),
    Aisle(
        "grocery",
        "teas,cookies,granolas,syrups",
        "gluten free,low sugar,plant based,certified organic,high protein,small batch,nut free,fair trade",
        {"Flavor": "vanilla,ginger,honey,almond,cherry,maple,cinnamon,coconut", "Pack": "single,twin,dozen,bulk"},
    ),
    Aisle(
        "electronics",
        "headphones,speakers,chargers,keyboards",
        "fast charging,noise cancelling,long lasting,plug play,heavy duty,hands free,high speed,dust proof",
        {"Color": COLOURS, "Style": "wired,wireless,compact,studio"},
    ),
    Aisle(
        "beauty",
        "shampoos,lotions,soaps",
        "cruelty free,dry skin,paraben free,tea tree,anti aging,travel size,dermatologist tested,sulfate free",
        {"Scent": "jasmine,cedar,citrus,unscented,peony,sage", "Volume": "mini,regular,family"},
    ),
)


def write_sample(folder: Path, product_count: int = PRODUCT_COUNT) -> None:
    products, instructions = [], {}
    for number in range(product_count):
        rng = generator("webshop sample", number)
        product, instruction = make_product(number, rng)
        products += [product, *(_look_alike(product, instruction, copy, rng) for copy in range(rng.randint(0, 4)))]
        instructions[product["asin"]] = instruction
    write_json(folder / catalogue.PRODUCTS[0], products)
    write_json(folder / catalogue.INSTRUCTIONS[0], instructions)
    pin(folder, _brand_and_goods)


def _look_alike(product: dict[str, Any], instruction: dict[str, Any], copy: int, rng: random.Random) -> dict[str, Any]:
    """A listing for something else that borrows a product's words, so that the first result is often the wrong one."""
    trinket = rng.choice(TRINKETS.split(","))
    borrowed = [product["query"], *instruction["instruction_attributes"]]
    return product | {
        "asin": f"T{copy}{product['asin'][2:]}",
        "name": f"{_made_up_word(rng).title()} {trinket.title()} for Fans of {product['query'].title()}",
        "full_description": f"Not the {' or '.join(rng.choices(borrowed, k=rng.randint(2, 5)))} themselves.",
        "query": trinket,
        "product_category": f"Gifts › {trinket.title()}",
    }


def _brand_and_goods(titles: Iterable[tuple[str, str]]) -> Iterator[tuple[str, list[str]]]:
    """A sample title opens with its two nouns."""
    return ((asin, title.lower().split()[:2]) for title, asin in titles)


def _made_up_word(rng: random.Random) -> str:
    return "".join(rng.sample(SYLLABLES.split(","), 2))


def _values(common: list[str], rng: random.Random) -> list[str]:
    """As in a real shop, many sellers have names and model numbers of their own for what they offer."""
    style = rng.choice(["common", "named", "numbered"])
    if style == "common":
        return rng.sample(common, min(rng.randint(3, 5), len(common)))
    if style == "named":
        return list(dict.fromkeys(_made_up_word(rng) for _ in range(rng.randint(4, 7))))
    return [f"no {number}" for number in sorted(rng.sample(range(10, 100), rng.randint(4, 7)))]


def make_product(number: int, rng: random.Random) -> tuple[dict[str, Any], dict[str, Any]]:
    aisle = rng.choice(AISLES)
    goods = rng.choice(aisle.goods.split(","))
    brand = _made_up_word(rng).title()
    attributes = rng.sample(aisle.attributes.split(","), 3)
    names = rng.sample(list(aisle.options), rng.choice([1, 2, 2, 2]))
    options = {name: _values(aisle.options[name].split(","), rng) for name in names}
    price = round(rng.uniform(5, 90), 2)
    product = {
        "asin": f"S{number:09}",
        "name": f"{brand} {goods.title()} {attributes[0].title()}, {attributes[1].title()}",
        "full_description": f"These {goods} from {brand} are {attributes[2]}, and made for every day.",
        "small_description": [attribute.capitalize() for attribute in attributes],
        "pricing": f"${price:.2f}" if rng.random() < 0.8 else f"${price:.2f} - ${price + 8:.2f}",
        "category": aisle.category,
        "query": goods,
        "product_category": f"{aisle.category.title()} › {goods.title()}",
        "customization_options": {name: [{"value": value} for value in values] for name, values in options.items()},
    }
    wanted = rng.sample(attributes, 2)
    instruction = f"Find me {wanted[0]} {goods} with {wanted[1]}"
    return product, {"attributes": attributes, "instruction": instruction, "instruction_attributes": wanted}
