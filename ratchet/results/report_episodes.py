"""Chooses the episodes that the report's viewer shows, and finds those that a later stage forgot."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, TypeVar

from ratchet.results.recording import TrainingTranscript
from ratchet.results.summary import Summary
from ratchet.training.evaluation import Evaluation, Outcome
from ratchet.training.transcripts import Transcript

_MOST_LOST, _MOST_WON, _MOST_PAIRS = 8, 3, 8
_MAX_LIST_CHARACTERS = 100_000
"""Caps the size of each list of episodes, to keep the page small. A list's first entry is always shown."""
Played = TypeVar("Played", Outcome, Transcript)


@dataclass(frozen=True)
class Forgetting:
    """What happened to one environment between the end of its own stage and the end of a later one."""

    env: str
    before: str
    after: str
    lost: int
    gained: int
    pairs: list[dict[str, Any]]
    fell: bool
    """Whether the losses outweigh the gains by more than noise explains."""


@dataclass(frozen=True)
class EpisodeViewer:
    episodes: list[dict[str, Any]] = field(default_factory=list)
    forgotten: list[Forgetting] = field(default_factory=list)


def choose_episodes(
    summary: Summary, matrix: Sequence[Sequence[Evaluation]], training: Mapping[str, Sequence[TrainingTranscript]]
) -> EpisodeViewer:
    """Choose the episodes to show, latest agent first. `training` maps each stage to its training episodes."""
    episodes = []
    for row, stage in reversed(list(enumerate(summary.rows))):
        for env, cell in zip(summary.envs, matrix[row], strict=True):
            for won, most in ((False, _MOST_LOST), (True, _MOST_WON)):
                alike = [[one] for one in cell.transcripts if one.success == won]
                episodes += [one.model_dump() | {"env": env, "stage": stage} for [one] in _up_to_size(alike[:most])]
        episodes += [one.model_dump() | {"stage": stage} for one in training.get(stage, ())]
    return EpisodeViewer(episodes, list(_forgotten(summary, matrix)))


def first_difference(before: Transcript, after: Transcript) -> int:
    """Count the turns that two episodes play before their actions first differ."""
    actions = zip_longest(*([turn.action for turn in one.turns] for one in (before, after)), fillvalue="")
    return next((number for number, (one, other) in enumerate(actions) if one != other), len(before.turns))


def _forgotten(summary: Summary, matrix: Sequence[Sequence[Evaluation]]) -> Iterator[Forgetting]:
    for later in range(len(summary.rows) - 1, 1, -1):
        for column, env in enumerate(summary.envs):
            own = [row for row in summary.own_rows(column) if row <= later]
            if not own or own[-1] == later or matrix[later][column].loss is not None:
                continue
            before, after = matrix[own[-1]][column], matrix[later][column]
            changes = Counter((was.success, now.success) for was, now in _paired(before.outcomes, after.outcomes))
            lost = [
                pair for pair in _paired(before.transcripts, after.transcripts) if pair[0].success > pair[1].success
            ]
            pairs = [
                {"before": was.model_dump(), "after": now.model_dump(), "alike": first_difference(was, now)}
                for was, now in _up_to_size(lost[:_MOST_PAIRS])
            ]
            counts = changes[True, False], changes[False, True]
            fell = bool((change := summary.change(later, column)) and change.fell)
            yield Forgetting(env, summary.rows[own[-1]], summary.rows[later], *counts, pairs, fell)


def _paired(before: Sequence[Played], after: Sequence[Played]) -> list[tuple[Played, Played]]:
    """Pair episodes by task and then by order. A task that lost an episode to a fault on one side is left out."""
    by_task: dict[str, tuple[list[Played], list[Played]]] = defaultdict(lambda: ([], []))
    for side, episodes in enumerate((before, after)):
        for episode in episodes:
            by_task[episode.task][side].append(episode)
    return [pair for was, now in by_task.values() if len(was) == len(now) for pair in zip(was, now, strict=True)]


def _up_to_size(entries: Iterable[Sequence[Transcript]]) -> Iterator[Sequence[Transcript]]:
    used = 0
    for entry in entries:
        if used > _MAX_LIST_CHARACTERS:
            return
        used += sum(len(one.model_dump_json()) for one in entry)
        yield entry
