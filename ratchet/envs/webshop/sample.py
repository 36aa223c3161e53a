"""Generates a shop in the official file format."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.pinning import pin
from ratchet.files import write_json
from ratchet.seeds import generator

PRODUCT_COUNT = 600
COLOURS = "black,white,navy,red,olive,teal,beige,maroon,silver,pink,purple,yellow,khaki,ivory,brown,orange"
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
        product, instruction = make_product(number, generator("webshop sample", number))
        products.append(product)
        instructions[product["asin"]] = instruction
    write_json(folder / catalogue.PRODUCTS[0], products)
    write_json(folder / catalogue.INSTRUCTIONS[0], instructions)
    pin(folder, _brand_and_goods)


def _brand_and_goods(titles: Iterable[tuple[str, str]]) -> Iterator[tuple[str, list[str]]]:
    """A sample title opens with its two nouns."""
    return ((asin, title.lower().split()[:2]) for title, asin in titles)


def make_product(number: int, rng: random.Random) -> tuple[dict[str, Any], dict[str, Any]]:
    aisle = rng.choice(AISLES)
    goods = rng.choice(aisle.goods.split(","))
    brand = "".join(rng.sample(SYLLABLES.split(","), 2)).title()
    attributes = rng.sample(aisle.attributes.split(","), 3)
    names = rng.sample(list(aisle.options), rng.choice([1, 2, 2, len(aisle.options)]))
    options = {name: rng.sample(aisle.options[name].split(","), rng.randint(2, 3)) for name in names}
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
