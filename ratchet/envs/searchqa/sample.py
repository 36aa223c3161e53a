"""Generates a small encyclopaedia of made-up people and towns, with questions of one and of two hops."""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

from ratchet.common.seeds import generator, shuffled
from ratchet.envs.searchqa.corpus import CORPUS_FILE
from ratchet.storage.files import write_jsonl

PEOPLE, TOWNS, TEST_PEOPLE = 600, 90, 60
_SYLLABLES = ("ar", "bo", "cal", "dre", "el", "fir", "gan", "hu", "is", "jor", "ke", "lo", "mi", "nu", "os", "pra")


def _words(count: int, ending: str) -> list[str]:
    pairs = shuffled(permutations(_SYLLABLES, 2), "searchqa sample", ending)
    return [("".join(pair) + ending).title() for pair in pairs[:count]]


def write_sample(folder: Path) -> None:
    rng = generator("searchqa sample")
    rivers, guilds = _words(30, "wy"), _words(30, "crest")
    towns = {name: (rng.choice(rivers), str(rng.randrange(1200, 1300))) for name in _words(TOWNS, "ton")}
    names = rng.sample([f"{first} {last}" for first in _words(40, "a") for last in _words(60, "sen")], PEOPLE)
    people = {name: (rng.choice(list(towns)), rng.choice(guilds), str(rng.randrange(1900, 1990))) for name in names}
    pages = {
        name: f"{name} was born in {town} in {year}, and joined {guild}."
        for name, (town, guild, year) in people.items()
    }
    pages |= {
        name: f"{name} lies on the river {river}, and dates from {year}." for name, (river, year) in towns.items()
    }
    write_jsonl(
        folder / CORPUS_FILE,
        ({"id": str(number), "contents": f'"{title}"\n{text}'} for number, (title, text) in enumerate(pages.items())),
    )

    def questions(hops: str, subjects: list[str]) -> Iterator[tuple[str, str]]:
        for name in subjects:
            town, guild, year = people[name]
            if hops == "one_hop":
                yield f"Where was {name} born?", town
                yield f"When was {name} born?", year
                yield f"Which guild did {name} join?", guild
            else:
                yield f"Which water flows through the birthplace of {name}?", towns[town][0]
                yield f"In what year did the birthplace of {name} begin?", towns[town][1]

    for hops in ("one_hop", "two_hops"):
        for split, subjects in (("test", names[:TEST_PEOPLE]), ("train", names[TEST_PEOPLE:])):
            rows = (
                {"id": str(number), "question": question, "golden_answers": [answer]}
                for number, (question, answer) in enumerate(questions(hops, subjects))
            )
            write_jsonl(folder / hops / f"{split}.jsonl", rows)
