"""Draws once what the original draws anew in each process, so that a task is the same everywhere."""

import json
import random
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic_core import to_json

from ratchet.common.seeds import generator
from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.catalogue import Product, checking_fields, find_file, read_products, stream_entries
from ratchet.envs.webshop.goals import SHUFFLE_SEED, synthetic_goals
from ratchet.envs.webshop.nouns import spacy_nouns

NounFinder = Callable[[Iterable[tuple[str, str]]], Iterator[tuple[str, list[str]]]]
"""Takes pairs of a title and an ASIN, and gives each ASIN with the nouns of its title."""


def pin(folder: Path, find_nouns: NounFinder = spacy_nouns) -> None:
    """Write whichever of the three pinned files the folder lacks."""
    if not (folder / catalogue.TITLE_NOUNS).exists():
        titles = ((product.title, product.asin) for product in read_products(folder))
        _write_entries(folder / catalogue.TITLE_NOUNS, find_nouns(titles))
    if not (folder / catalogue.PRICES).exists():
        prices = ((product.asin, _draw_price(product)) for product in read_products(folder))
        _write_entries(folder / catalogue.PRICES, prices)
    if not (folder / catalogue.GOALS).exists():
        _write_shuffled(folder / catalogue.GOALS, _goal_lines(folder))


def _draw_price(product: Product) -> float:
    return generator("webshop price", product.asin).uniform(product.price_range[0], product.price_range[-1])


def _write_entries(path: Path, entries: Iterable[tuple[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("{")
        for number, (key, value) in enumerate(entries):
            file.write(f"{',' if number else ''}\n{json.dumps(key)}: {json.dumps(value)}")
        file.write("\n}\n")


def _goal_lines(folder: Path) -> Iterator[bytes]:
    prices = dict(stream_entries(folder / catalogue.PRICES))
    with checking_fields(path := find_file(folder, catalogue.INSTRUCTIONS)):
        instructions = {
            asin: json.dumps([record["instruction"], record["instruction_attributes"]])
            for asin, record in stream_entries(path)
            if record.get("instruction")
        }
    for product in read_products(folder):
        if product.asin in instructions:
            product.price = prices.get(product.asin, product.price)
            yield from (
                to_json(goal) + b"\n" for goal in synthetic_goals(product, *json.loads(instructions[product.asin]))
            )


def _write_shuffled(path: Path, lines: Iterable[bytes]) -> None:
    """Write lines in a shuffled order by shuffling their offsets, since millions of goals do not fit in memory."""
    with tempfile.TemporaryFile(dir=path.parent) as unshuffled, path.open("wb") as file:
        offsets = array("q")
        for line in lines:
            offsets.append(unshuffled.tell())
            unshuffled.write(line)
        random.Random(SHUFFLE_SEED).shuffle(offsets)
        for offset in offsets:
            unshuffled.seek(offset)
            file.write(unshuffled.readline())
