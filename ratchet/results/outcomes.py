"""episodes.jsonl: how each evaluation episode of one agent ended."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter

from ratchet.storage.files import read_records, up_to, write_jsonl
from ratchet.storage.versions import VERSIONS
from ratchet.training.evaluation import Evaluation, Outcome

EPISODES = "episodes.jsonl"


class _Line(Outcome):
    version: Annotated[int, up_to(VERSIONS[EPISODES])]
    env: str


def write_outcomes(folder: Path, row: Mapping[str, Evaluation]) -> None:
    version = {"version": VERSIONS[EPISODES]}
    lines = (version | {"env": env, **outcome.model_dump()} for env in row for outcome in row[env].outcomes)
    write_jsonl(folder / EPISODES, lines)


def has_outcomes(folder: Path, row: Mapping[str, Evaluation]) -> bool:
    own = set(Outcome.model_fields)
    stored = {env: [one.model_dump(include=own) for one in some] for env, some in read_outcomes(folder).items()}
    return stored == {env: [one.model_dump() for one in cell.outcomes] for env, cell in row.items()}


def read_outcomes(folder: Path) -> dict[str, list[Outcome]]:
    by_env: dict[str, list[Outcome]] = defaultdict(list)
    for line in read_records(folder / EPISODES, TypeAdapter(_Line)):
        by_env[line.env].append(line)
    return dict(by_env)
