"""What the shopper is asked to buy."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ratchet.common.seeds import generator
from ratchet.envs.webshop.catalogue import Product

SHUFFLE_SEED = 233
NO_BUDGET = 1_000_000.0


@dataclass(frozen=True, slots=True)
class ShoppingGoal:
    asin: str
    instruction_text: str
    attributes: list[str]
    price_upper: float
    goal_options: dict[str, str] | list[str]
    """The options to choose: names and values in a synthetic goal, and values alone in a human one."""


def _budget(price: float, rng: random.Random) -> tuple[float, str]:
    above = [float(limit) for limit in range(10, 1000, 10) if limit > price][:4]
    if len(above) < 2:
        return NO_BUDGET, ""
    budget = max(rng.sample(above, 2))
    return budget, f", and price lower than {budget:.2f} dollars"


def synthetic_goals(product: Product, instruction: str, attributes: list[str]) -> Iterator[ShoppingGoal]:
    budget, budget_text = _budget(product.price, generator("webshop budget", product.asin))
    names = sorted(product.options)
    for values in itertools.product(*(product.options[name] for name in names)):
        options = dict(zip(names, values, strict=True))
        wishes = ", and ".join(f"{name}: {value}" for name, value in options.items())
        text = f"{instruction} with {wishes}" if wishes else instruction
        yield ShoppingGoal(product.asin, text + budget_text, attributes, budget, options)


def human_goals(product: Product, records: list[dict[str, Any]]) -> Iterator[ShoppingGoal]:
    for number, record in enumerate(records):
        if attributes := record["instruction_attributes"]:
            budget, budget_text = _budget(product.price, generator("webshop budget", product.asin, number))
            text = record["instruction"].strip(".") + budget_text
            yield ShoppingGoal(product.asin, text, attributes, budget, record["instruction_options"])
