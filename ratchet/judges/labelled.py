"""Episodes whose actions have been given roles, and how well a judge agrees with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment
from ratchet.envs.registry import BENCHMARKS
from ratchet.episodes import Episode, Reply, Turn
from ratchet.judges.roles import ROLES, Role, WrittenRole
from ratchet.prompts.spelling import Speller, known_spelling
from ratchet.storage.files import read_records, up_to
from ratchet.storage.versions import VERSIONS

SHIPPED = Path(__file__).with_name("model_labelled.jsonl")
Ending = Literal["won", "lost"]
JudgedTurn = tuple[Ending, Role, Role | None]
"""The episode's outcome, the turn's labelled role, and the role that the judge gave it."""


def _lower_case(written: object) -> object:
    return written.strip().lower() if isinstance(written, str) else written


class LabelledEpisode(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    version: Annotated[int, up_to(VERSIONS["labels.jsonl"])] = 1
    env: Annotated[str, AfterValidator(lambda written: known_spelling(written, BENCHMARKS))]
    data: Annotated[Literal["auto", "sample", "official"], BeforeValidator(_lower_case)] = "auto"
    task: str
    turns: list[tuple[str, WrittenRole]] = Field(min_length=1)

    def played(self, env: Environment) -> Episode:
        task, speller = env.find_task(self.task), Speller(env)
        with env.start(task) as session:
            seen, turns = [session.observation], []
            for number, (written, _) in enumerate(self.turns, start=1):
                if seen[-1].done:
                    raise RatchetError(f"The labelled episode of task {self.task!r} is over before action {number}.")
                action = speller.as_offered(written, seen[-1].actions)
                turns.append(Turn(seen[-1].text, (), Reply((), ()), action))
                seen.append(session.step(action))
        last = seen[-1]
        outcome = (last.success, last.score, env.reward(last))
        return Episode(task, session.goal, tuple(turns), *outcome, "done" if last.done else "turn limit", tuple(seen))


def read_labelled(path: Path) -> list[LabelledEpisode]:
    if not (episodes := list(read_records(path, TypeAdapter(LabelledEpisode)))):
        raise RatchetError(f"{path} holds no labelled episodes.")
    return episodes


class RoleScore(BaseModel):
    labelled: int
    f1: float | None
    """The judge's F1 score on the role, or None if neither the labels nor the judge use that role."""


def scores(comparisons: Sequence[JudgedTurn]) -> dict[str, dict[Role, RoleScore]]:
    """Score the judge on each role, for won, lost and all episodes. A failed judgement counts as a miss."""
    parts = {name: [one for one in comparisons if name in (one[0], "all")] for name in ("won", "lost", "all")}
    return {name: {role: _score(part, role) for role in ROLES} for name, part in parts.items()}


def _score(comparisons: Sequence[JudgedTurn], role: Role) -> RoleScore:
    labelled, judged = (sum(one[place] == role for one in comparisons) for place in (1, 2))
    agreed = sum(label == said == role for _, label, said in comparisons)
    return RoleScore(labelled=labelled, f1=2 * agreed / (labelled + judged) if labelled + judged else None)
