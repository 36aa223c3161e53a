"""Measures WebShop's import on generated catalogues, and extrapolates to the real 1.18 M products.

    .venv/bin/python benchmarks/webshop_import.py [--sizes 25000 50000 100000]

Each import runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from statistics import linear_regression

from ratchet.config.workspace import Workspace
from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.env import WebshopSettings
from ratchet.envs.webshop.sample import make_product
from ratchet.storage.files import write_json

REAL_SIZE = 1_180_000
# The official 1,000 products have 108 indexed words and 6.9 goals each. The full file has several kB for each.
DESCRIPTION_WORDS, UNREAD_BYTES, SHARE_WITH_GOALS = 110, 4000, 0.35
VOCABULARY = 2_000_000


def generate(folder: Path, size: int) -> None:
    """Words follow Zipf's law, so the vocabulary keeps growing as a real one does."""
    rng = random.Random(0)
    frequencies = list(accumulate(1 / rank**1.05 for rank in range(1, VOCABULARY + 1)))
    instructions, nouns = {}, {}
    with (folder / catalogue.PRODUCTS[0]).open("w") as file:
        for number in range(size):
            product, instruction = make_product(number, rng)
            words = rng.choices(range(VOCABULARY), cum_weights=frequencies, k=DESCRIPTION_WORDS)
            product |= {"full_description": " ".join(f"w{word:x}" for word in words), "images": "x" * UNREAD_BYTES}
            file.write(("," if number else "[") + json.dumps(product))
            has_goals = rng.random() < SHARE_WITH_GOALS
            instructions[product["asin"]] = instruction if has_goals else {"attributes": instruction["attributes"]}
            nouns[product["asin"]] = product["name"].lower().split()[:2]
        file.write("]")
    write_json(folder / catalogue.INSTRUCTIONS[0], instructions)
    write_json(folder / catalogue.TITLE_NOUNS, nouns)


def import_catalogue(source: Path, root: Path) -> tuple[float, float, str]:
    started = time.process_time()
    summary = Workspace(root).import_data("webshop", source)
    return time.process_time() - started, peak_gigabytes(), summary


def play(root: Path) -> tuple[float, float]:
    env = Workspace(root).open_environment("webshop", WebshopSettings())
    sessions = [env.start(task) for task in env.tasks("test")[:200]]
    started = time.process_time()
    for session in sessions:
        session.step(f"search[{session.goal}]")
    return (time.process_time() - started) / len(sessions) * 1000, peak_gigabytes()


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    sizes, rows = parser.parse_args().sizes, []
    line = "{:>9,} products: import {:.0f} CPU s, {:.2f} GB; search {:.1f} ms, worker {:.2f} GB".format
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process:
        for size in sizes:
            with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as root:
                fresh_process.submit(generate, Path(source), size).result()
                *cost, summary = fresh_process.submit(import_catalogue, Path(source), Path(root)).result()
                rows.append((*cost, *fresh_process.submit(play, Path(root)).result()))
            print(line(size, *rows[-1]), f"({summary})", flush=True)
    if len(sizes) > 1:
        fits = [linear_regression(sizes, column) for column in zip(*rows, strict=True)]
        print(line(REAL_SIZE, *(fit.intercept + fit.slope * REAL_SIZE for fit in fits)), "(extrapolated)")


if __name__ == "__main__":
    main()
