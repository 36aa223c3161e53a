"""Reads WebShop's product files, one record at a time."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ijson

from ratchet.common.errors import RatchetError

PRODUCTS = ("items_shuffle.json", "items_shuffle_1000.json")
INSTRUCTIONS = ("items_ins_v2.json", "items_ins_v2_1000.json")
HUMAN_INSTRUCTIONS = "items_human_ins.json"
PRICES, GOALS, TITLE_NOUNS = "prices.json", "goals.jsonl", "title_nouns.json"
DEFAULT_PRICE = 100.0


@dataclass(slots=True)
class Product:
    asin: str
    title: str
    description: str
    bullets: list[str]
    price_range: list[float]
    category: str
    query: str
    product_category: str
    options: dict[str, list[str]]
    attributes: list[str] = field(default_factory=list)
    price: float = DEFAULT_PRICE
    nouns: list[str] = field(default_factory=list)

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.price_range)

    @property
    def searched_text(self) -> str:
        options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options])


def shop_root(folder: Path) -> Path:
    """Find the folder of product files. Users may name it, an unpacked archive above it, or WebShop's checkout."""
    roots = (folder, folder / "webshop", folder / "data")
    return next((root for root in roots if any((root / name).is_file() for name in PRODUCTS)), folder)


def find_file(folder: Path, names: tuple[str, ...]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise RatchetError(f"{folder} has no {' or '.join(names)}, which WebShop needs.")


def stream_entries(path: Path) -> Iterator[tuple[str, Any]]:
    return _stream(path, ijson.kvitems, "")


def _stream(path: Path, parse: Callable[..., Iterator[Any]], prefix: str) -> Iterator[Any]:
    with path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
        try:
            yield from parse(file, prefix, use_float=True)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            raise RatchetError(f"{path} is not complete UTF-8 JSON: {str(error).splitlines()[0]}") from error


@contextmanager
def checking_fields(where: object) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise RatchetError(f"{where}: a field is missing or malformed ({error}).") from error


def read_products(folder: Path) -> Iterator[Product]:
    path = find_file(folder, PRODUCTS)
    seen = {"nan"}
    for number, record in enumerate(_stream(path, ijson.items, "item"), start=1):
        with checking_fields(f"{path}, product {number}"):
            if record["asin"] in seen or len(record["asin"]) > 10:
                continue
            seen.add(record["asin"])
            product = _product(record)
        yield product
    if len(seen) == 1:
        raise RatchetError(f"{path} holds no products. It must be a JSON list of them.")


def _product(record: dict[str, Any]) -> Product:
    if not isinstance(record["name"], str):
        raise TypeError("'name' is not text")
    bullets = record["small_description"] or ""
    prices = [float(re.sub(r"[^\d.]", "", price)) for price in (record.get("pricing") or "").split("$")[1:]]
    return Product(
        asin=record["asin"],
        title=record["name"],
        description=record["full_description"] or "",
        bullets=bullets if isinstance(bullets, list) else [bullets],
        price_range=prices[:2] or [DEFAULT_PRICE],
        category=record["category"],
        query=record["query"].lower().strip(),
        product_category=record["product_category"],
        options={
            name.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in choices]
            for name, choices in (record["customization_options"] or {}).items()
            if choices is not None
        },
    )
