"""The catalogue, goals and search index on disk, built once from a folder in the official format."""

import json
import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from ratchet.common.errors import RatchetError
from ratchet.envs.bm25 import Index, build_index
from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.catalogue import Product, find_file, read_products, stream_entries
from ratchet.envs.webshop.goals import SHUFFLE_SEED, ShoppingGoal, human_goals
from ratchet.storage.files import open_read_only, read_json, read_records

GoalSet = Literal["synthetic", "human"]
MAX_RESULTS = 50
_DATABASE = "shop.sqlite"
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE product (number INTEGER PRIMARY KEY, asin TEXT UNIQUE, category TEXT, record TEXT);
CREATE TABLE goal (kind TEXT, number INTEGER, asin TEXT, record TEXT, PRIMARY KEY (kind, number));
CREATE TEMP TABLE fact (name TEXT, asin TEXT, value TEXT, PRIMARY KEY (name, asin));
"""


def build_shop(source: Path, folder: Path) -> None:
    source = catalogue.shop_root(source)
    find_file(source, catalogue.PRODUCTS)
    for name in (catalogue.PRICES, catalogue.GOALS, catalogue.TITLE_NOUNS):
        if not (source / name).is_file():
            raise RatchetError(f"{source} has no {name}. `ratchet data import webshop DIR` draws it.")
    with closing(sqlite3.connect(folder / _DATABASE)) as database, database:
        database.executescript(_SCHEMA)
        _load_facts(source, database)
        build_index(_load_products(source, database), folder / "index")
        _load_goals(source, database)


def _load_facts(source: Path, database: sqlite3.Connection) -> None:
    files = {
        "price": source / catalogue.PRICES,
        "nouns": source / catalogue.TITLE_NOUNS,
        "instruction": find_file(source, catalogue.INSTRUCTIONS),
    }
    for name, path in files.items():
        rows = ((name, asin, json.dumps(value)) for asin, value in stream_entries(path))
        database.executemany("INSERT OR REPLACE INTO fact VALUES (?, ?, ?)", rows)


def _load_products(source: Path, database: sqlite3.Connection) -> Iterator[str]:
    query = "SELECT name, value FROM fact WHERE name IN ('price', 'nouns', 'instruction') AND asin = ?"
    for number, product in enumerate(read_products(source)):
        facts = {name: json.loads(value) for name, value in database.execute(query, (product.asin,))}
        if not {"price", "nouns"} <= facts.keys():
            raise RatchetError(
                f"{catalogue.PRICES} or {catalogue.TITLE_NOUNS} lacks product {product.asin}, so it was made for "
                "another catalogue. Remove both and goals.jsonl, and import again."
            )
        product.price, product.nouns = facts["price"], facts["nouns"]
        product.attributes = facts.get("instruction", {}).get("attributes", [])
        row = (number, product.asin, product.category, to_json(product))
        database.execute("INSERT INTO product VALUES (?, ?, ?, ?)", row)
        yield product.searched_text


def _load_goals(source: Path, database: sqlite3.Connection) -> None:
    human: list[ShoppingGoal] = []
    if (source / catalogue.HUMAN_INSTRUCTIONS).is_file():
        records = read_json(source / catalogue.HUMAN_INSTRUCTIONS)
        for asin, product in database.execute("SELECT asin, record FROM product ORDER BY number"):
            if asin in records:
                with catalogue.checking_fields(f"{source / catalogue.HUMAN_INSTRUCTIONS}, product {asin}"):
                    human += human_goals(Product(**json.loads(product)), records[asin])
        random.Random(SHUFFLE_SEED).shuffle(human)
    for kind, goals in (
        ("synthetic", read_records(source / catalogue.GOALS, TypeAdapter(ShoppingGoal))),
        ("human", human),
    ):
        rows = ((kind, number, goal.asin, to_json(goal)) for number, goal in enumerate(goals))
        database.executemany("INSERT INTO goal VALUES (?, ?, ?, ?)", rows)
    if stray := database.execute("SELECT asin FROM goal WHERE asin NOT IN (SELECT asin FROM product)").fetchone():
        raise RatchetError(f"{catalogue.GOALS} asks for product {stray[0]}, which is not in the catalogue.")


class Shop:
    def __init__(self, folder: Path) -> None:
        self._database = open_read_only(folder / _DATABASE)
        self._index = Index(folder / "index")
        self.product = lru_cache(maxsize=4096)(self._product)
        self.search = lru_cache(maxsize=4096)(self._search)

    def _product(self, asin: str) -> Product:
        [record] = self._database.execute("SELECT record FROM product WHERE asin = ?", (asin,)).fetchone()
        return Product(**json.loads(record))

    def _search(self, query: str) -> tuple[str, ...]:
        return tuple(
            self._database.execute("SELECT asin FROM product WHERE number = ?", (number,)).fetchone()[0]
            for number in self._index.search(query, MAX_RESULTS)
        )

    def goal(self, kind: GoalSet, number: int) -> ShoppingGoal:
        query = "SELECT record FROM goal WHERE kind = ? AND number = ?"
        return ShoppingGoal(**json.loads(self._database.execute(query, (kind, number)).fetchone()[0]))

    def goal_summaries(self, kind: GoalSet) -> Iterator[tuple[int, str, str]]:
        """Each goal's index, product and category."""
        query = (
            "SELECT goal.number, asin, category FROM goal JOIN product USING (asin) WHERE kind = ? ORDER BY goal.number"
        )
        return self._database.execute(query, (kind,))

    def product_count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM product").fetchone()[0])

    def close(self) -> None:
        self._database.close()
