"""Derives a skill from the actions that set won episodes apart from lost ones. It needs no model."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Literal

from ratchet.common.settings import Settings
from ratchet.skills.experience import Attempt
from ratchet.skills.writing import NoSkillError, SkillDraft, SkillRequest, Writer

GAP = "…"
MIN_DIFFERENCE = 0.2
MIN_STANDARD_ERRORS = 2
MIN_TASKS = 3
"""A word must occur in this many tasks' actions to enter a skill, since a rarer one may be one task's answer."""
_TIMES = {1: "", 2: " at least twice", 3: " three times or more"}
_ADVISED, _WARNED = 3, 2


class ContrastWriterSettings(Settings):
    kind: Literal["contrast"] = "contrast"

    def build(self) -> Writer:
        return ContrastWriter()


@dataclass(frozen=True)
class Habit:
    """A pattern of action that occurs at least `times` times in an episode, with its share of wins and of failures."""

    pattern: str
    times: int
    among_wins: float
    among_failures: float
    among_other_wins: float
    """Its share of the wins of other task types."""

    @property
    def is_particular(self) -> bool:
        """Whether it marks this type's wins. What all wins share is often just how a won episode ends."""
        return self.among_wins - self.among_other_wins > MIN_DIFFERENCE

    @property
    def difference(self) -> float:
        return self.among_wins - self.among_failures

    def __str__(self) -> str:
        return f'"{shorten(self.pattern, 60, placeholder=f" {GAP}")}"{_TIMES[self.times]}'


class ContrastWriter:
    name = "derived from won and lost episodes"

    def write(self, request: SkillRequest) -> tuple[SkillDraft, Sequence[Attempt]]:
        if not request.wins:
            raise NoSkillError("no training episode of this type has been won, so there is nothing to compare")
        told = " ".join(skill.principle for skill in request.existing if skill.type == request.type)
        habits = [habit for habit in distinctive_habits(request, brief=False) if str(habit) not in told]
        good = [habit for habit in habits if habit.difference > 0][:_ADVISED]
        bad = [habit for habit in habits if habit.difference < 0][:_WARNED]
        if not (good or bad):
            raise NoSkillError("won and lost episodes differ in no action that the bank does not name already")
        if request.brief and not good:
            raise NoSkillError("there is only a warning to give, and the pocket model would take it for advice")
        if not (brief := _brief(request)) and request.brief:
            raise NoSkillError("the bank's briefs already name every action that marks a won episode")
        sentences = [f"Be sure to {', and to '.join(map(str, good))}."] * bool(good)
        sentences += [f"Lost episodes tend to {' or '.join(map(str, bad))}: avoid that."] * bool(bad)
        examples = list(dict.fromkeys(shorten(attempt.goal, 200) for attempt in request.failures))[:2]
        draft = SkillDraft(
            title=shorten(f"{'Do' if good else 'Avoid'} {(good or bad)[0]} in {request.type}", 120),
            principle=" ".join(sentences),
            when_to_apply=f"Tasks such as: {' / '.join(examples)}",
            brief=brief,
        )
        return draft, [*request.failures, *request.wins]


def _brief(request: SkillRequest) -> str | None:
    """Write the short advice, without warnings, since the pocket model is drawn to every word that it is shown."""
    told = {word for skill in request.existing if skill.type == request.type for word in words(skill.line(brief=True))}
    good = [habit for habit in distinctive_habits(request, brief=True) if habit.difference > 0]
    new = [habit for habit in good if not told.issuperset(words(habit.pattern))]
    chosen = [habit for habit in new if habit.is_particular][:_ADVISED] or new[:1]
    advised = dict.fromkeys(word for habit in chosen for word in words(habit.pattern))
    return shorten(f"try {' '.join(advised)}", 120, placeholder="") if advised else None


def distinctive_habits(request: SkillRequest, brief: bool) -> list[Habit]:
    """Return each pattern's habit that best separates wins from failures, if clearly, with the most telling first."""
    counts = _pattern_counts([*request.wins, *request.failures], brief)
    wins, failures = counts[: len(request.wins)], counts[len(request.wins) :]
    others = _pattern_counts(request.other_wins, brief)
    habits: dict[str, Habit] = {}
    for pattern in sorted({pattern for count in counts for pattern in count} - {GAP, ""}):
        for times in _TIMES:
            won, lost, shared = (sum(count[pattern] >= times for count in side) for side in (wins, failures, others))
            habit = Habit(pattern, times, won / len(wins), lost / len(failures), shared / max(len(others), 1))
            pooled = (won + lost) / len(counts)
            error = math.sqrt(pooled * (1 - pooled) * (1 / len(wins) + 1 / len(failures)))
            best = abs(habits[pattern].difference) if pattern in habits else 0
            if abs(habit.difference) > max(MIN_DIFFERENCE, MIN_STANDARD_ERRORS * error, best):
                habits[pattern] = habit
    return sorted(habits.values(), key=lambda habit: (not habit.is_particular, -abs(habit.difference)))


def _pattern_counts(attempts: Sequence[Attempt], brief: bool) -> list[Counter[str]]:
    """Count each episode's action patterns. A pattern has a gap for each rare word or word of that task's goal."""
    actions = [[words((move.label if brief else move.action) or "") for move in one.moves] for one in attempts]
    goals = {one.task: set(words(one.goal)) for one in attempts}
    in_goals = Counter(word for goal in goals.values() for word in goal)
    uses = {(one.task, word) for one, said in zip(attempts, actions, strict=True) for action in said for word in action}
    in_actions = Counter(word for _, word in uses)

    def pattern(action: list[str], task: str) -> str:
        own = {word for word in goals[task] if in_goals[word] < len(goals) / 3} - set(action[:1] * (not brief))
        text = " ".join(GAP if word in own or in_actions[word] < MIN_TASKS else word for word in action)
        return re.sub(f"{GAP}( {GAP})+", GAP, text)

    return [Counter(pattern(action, one.task) for action in said) for one, said in zip(attempts, actions, strict=True)]


def words(text: str) -> list[str]:
    """Split text into lower-case words, leaving out numbers, codes such as a product's id, and closing tags."""
    return [word for word in re.findall(r"[^\W_]+", re.sub(r"</\w+>", " ", text.lower())) if word.isalpha()]
