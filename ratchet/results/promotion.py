"""Whether a stage's agent takes the alias `champion`: it must gain on its own tasks, and keep all others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ratchet.common.errors import RatchetError
from ratchet.probes.readings import Measure
from ratchet.results.abilities import in_unit, unit_of
from ratchet.results.falls import Scores, has_fallen
from ratchet.results.intervals import LEVEL
from ratchet.training.paired import Change, paired_change


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    has_fallen: bool = False
    """Whether the agent has lost something, and has not merely failed to gain."""

    def unless_lost(self, lost_abilities: Sequence[str]) -> "Verdict":
        """Refuse promotion if the agent has lost general ability, however much it gained on its tasks."""
        if not lost_abilities:
            return self
        return Verdict(False, f"It has lost general ability: {'; '.join(lost_abilities)}. {self.reason}", True)


@dataclass(frozen=True)
class Bar:
    """The champion that did best on an environment or a probe, and how far below it a candidate may be."""

    subject: str
    holder: str
    tolerance: float
    measure: Measure = "accuracy"


@dataclass(frozen=True)
class Standing:
    """How the candidate did against a bar, on the tasks that both agents finished."""

    bar: Bar
    before: float
    change: Change
    plays: int

    @property
    def is_past_tolerance(self) -> bool:
        return has_fallen(0, self.change.mean, self.bar.tolerance)

    @property
    def has_fallen(self) -> bool:
        return self.is_past_tolerance and self.change.is_fall()

    @property
    def is_in_doubt(self) -> bool:
        return self.is_past_tolerance and not self.has_fallen

    def __str__(self) -> str:
        bar, change, measure = self.bar, self.change, self.bar.measure
        sign, unit = -1 if measure == "loss" else 1, unit_of(measure)
        values = " → ".join(in_unit(sign * score, measure) for score in (self.before, self.before + change.mean))
        tolerance = f"the tolerance of {in_unit(bar.tolerance, measure)}"
        detail = f"{values}, n={change.tasks}{f', played {self.plays} times' * (self.plays > 1)}"
        margin = f"± {in_unit(change.margin, measure)} {unit} against {bar.holder} ({detail})"
        if not self.is_past_tolerance:
            return f"{bar.subject} held, at {in_unit(sign * change.mean, measure, '+')} {margin}"
        size = f"{in_unit(-change.mean, measure)} {margin}, past {tolerance}"
        if self.has_fallen:
            return f"{bar.subject} {'worsened' if measure == 'loss' else 'fell'} by {size}"
        return f"{bar.subject} is worse by {size} but within noise"


def shared_level(comparisons: int) -> float:
    """Give the confidence level for each bar, when the bars were picked from this many figures of champions in all.

    The best of several noisy figures is partly luck, and so is the worst of several environments. Dividing the error
    rate among all of them (Bonferroni) allows for both, even where a replay would repeat the luck.
    """
    return 1 - (1 - LEVEL) / max(comparisons, 1)


def stand_against(bar: Bar, plays: Iterable[tuple[Scores, Scores]], level: float) -> Standing:
    """Pool plays of the same tasks, each with the holder's scores and then the candidate's, until no doubt is left.

    `plays` should be lazy, since a further one is taken only while a fall past the tolerance could still be noise.
    """
    taken = []
    for play in plays:
        taken.append(play)
        before, after = _pooled(taken)
        if not before:
            raise RatchetError(f"No task of {bar.subject} was finished by both agents.")
        standing = Standing(bar, fmean(before.values()), paired_change(before, after, level), len(taken))
        if not standing.is_in_doubt:
            break
    return standing


def _pooled(plays: Sequence[tuple[Scores, Scores]]) -> tuple[Scores, Scores]:
    pairs: dict[str, list[tuple[float, float]]] = {}
    for before, after in plays:
        for task in filter(after.__contains__, before):
            pairs.setdefault(task, []).append((before[task], after[task]))
    before, after = ({task: fmean(pair[side] for pair in some) for task, some in pairs.items()} for side in (0, 1))
    return before, after


def promotion_verdict(
    gains: Mapping[str, tuple[float, float]], rival: str, standings: Sequence[Standing], notes: Iterable[str] = ()
) -> Verdict:
    """Promote the candidate if it beats the rival on every new environment, and has fallen below no bar.

    `gains` has the rival's success and then the candidate's, for each of the stage's own environments.
    """
    findings = [
        f"{env} {'improved' if now > before else 'did not improve'} ({100 * before:.1f} → {100 * now:.1f})"
        for env, (before, now) in gains.items()
    ]
    sentences = [f"On validation, against {rival}: {'; '.join(findings)}."]
    if standings:
        worst_first = sorted(standings, key=lambda one: (not one.has_fallen, not one.is_in_doubt))
        sentences.append(f"Against the best so far: {'; '.join(map(str, worst_first))}.")
    has_gained = all(now > before for before, now in gains.values())
    has_lost = any(one.has_fallen for one in standings)
    return Verdict(has_gained and not has_lost, " ".join([*sentences, *notes]), has_lost)
