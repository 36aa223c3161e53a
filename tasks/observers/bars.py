"""Finds the champion that did best on each environment and probe, and sets the candidate against it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean

from ratchet.common.errors import OutageError, RatchetError
from ratchet.probes.base import ProbeSettings
from ratchet.probes.readings import Measure, ProbeReading
from ratchet.results.falls import Scores, item_scores, task_scores
from ratchet.results.promotion import Bar, Standing, shared_level, stand_against
from ratchet.tasks.observers.entrants import Champion, Entrant, RunAgent, score_tag
from ratchet.tasks.observers.examination import Examination


@dataclass(frozen=True)
class _Subject:
    name: str
    conditions: str
    tolerance: float
    measure: Measure
    most_plays: int
    scores: Callable[[Entrant, int], Scores]
    holders: Sequence[Entrant]


class Bars:
    """Recorded scores only choose the champion to beat. That one always plays today's tasks with today's seeds."""

    def __init__(self, exam: Examination, candidate: RunAgent, notes: list[str]) -> None:
        """A sentence is added to `notes` for each champion that cannot be paired with the candidate."""
        self._exam, self._candidate, self._notes = exam, candidate, notes
        self._subjects: list[_Subject] = []

    def add_env(self, env: str, holders: Sequence[Entrant]) -> None:
        def scores(entrant: Entrant, play: int) -> Scores:
            return task_scores(self._exam.evaluation(entrant, env, play).outcomes)

        conditions, tolerance = self._exam.conditions(env), self._candidate.config.registry.tolerance
        plays = self._exam.most_plays(env)
        self._subjects.append(_Subject(env, conditions, tolerance, "accuracy", plays, scores, holders))

    def add_probe(self, probe: ProbeSettings, base: ProbeReading, own: ProbeReading, holders: list[Champion]) -> None:
        def scores(entrant: Entrant, _: int) -> Scores:
            if entrant is self._candidate:
                return item_scores(own)
            # The candidate's reading leaves out the items that its anchor trains on.
            theirs = self._exam.reading(entrant, probe)
            items = {item: measured for item, measured in theirs.items.items() if item in own.items}
            if not items or any(count != own.items[item][1] for item, (_, count) in items.items()):
                raise RatchetError("It splits the text into other tokens, so its loss for a token is another measure.")
            return item_scores(theirs.model_copy(update={"items": items}))

        name, conditions = f"{probe.measure} on {probe.title}", self._exam.probe_conditions(probe)
        tolerance = probe.allowed_change(base.value)
        self._subjects.append(_Subject(name, conditions, tolerance, probe.measure, 1, scores, holders))

    def score_tags(self) -> dict[str, str]:
        """Give the tags by which later promotions rank the candidate without having it play."""
        means = {one.conditions: fmean(one.scores(self._candidate, 0).values()) for one in self._subjects}
        return {key: value for scored in means.items() for key, value in score_tag(*scored).items()}

    def standings(self) -> list[Standing]:
        level = shared_level(sum(len(subject.holders) for subject in self._subjects))
        found = ((subject, self._best(subject)) for subject in self._subjects)
        return [self._standing(subject, holder, level) for subject, holder in found if holder]

    def _standing(self, subject: _Subject, holder: Entrant, level: float) -> Standing:
        plays = ((subject.scores(holder, n), subject.scores(self._candidate, n)) for n in range(subject.most_plays))
        return stand_against(Bar(subject.name, holder.title, subject.tolerance, subject.measure), plays, level)

    def _best(self, subject: _Subject) -> Entrant | None:
        ranked = []
        for holder in subject.holders:
            with noting(self._notes, f"{subject.name} is not held to {holder.title}."):
                ranked.append((_mean_score(subject, holder), holder))
        for _, holder in sorted(ranked, key=lambda scored: -scored[0]):
            with noting(self._notes, f"{subject.name} is not held to {holder.title}."):
                subject.scores(holder, 0)
                return holder
        return None


def _mean_score(subject: _Subject, holder: Entrant) -> float:
    """A champion that was measured on other tasks or data is measured again, once."""
    if isinstance(holder, RunAgent):
        return fmean(subject.scores(holder, 0).values())
    if (score := holder.recorded(subject.conditions)) is None:
        holder.record(subject.conditions, score := fmean(subject.scores(holder, 0).values()))
    return score


@contextmanager
def noting(notes: list[str], consequence: str) -> Iterator[None]:
    """Say why a former champion is left out, and go on. One whose files are gone must not block promotion for ever."""
    try:
        yield
    except OutageError:
        raise
    except RatchetError as error:
        notes.append(f"{consequence} {error}")
