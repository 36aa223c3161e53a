"""Measures each skill on validation tasks, by pairs of episodes with and without it that share a task and seed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import NonNegativeFloat, PositiveInt

from ratchet.common.seeds import derive_seed, shuffled
from ratchet.common.settings import Settings
from ratchet.envs.base import Environment, Task
from ratchet.episodes import Episode
from ratchet.skills.bank import GENERAL, Decision, Measurement, Skill
from ratchet.skills.library import Library, StagePosition
from ratchet.training.rollout import Play

PlayEpisodes = Callable[[Environment, Sequence[Play]], Sequence[Episode | None]]
Unit = Sequence[Skill]
"""Skills that an audit leaves out together, and that get one verdict."""


class AuditSettings(Settings):
    every: PositiveInt = 10
    """Number of training steps between skill audits. An audit also follows a stage's last step."""
    tasks: PositiveInt = 32
    """Number of validation tasks drawn for each audit, to see which skills are used and which task types fail."""
    pairs: PositiveInt = 32
    """Maximum number of validation tasks, drawn or not, that an audit plays with and without each skill."""
    temperature: NonNegativeFloat = 0.4
    """Sampling temperature of an audit's episodes."""

    def is_due(self, steps_taken: int, steps: int) -> bool:
        return steps_taken % self.every == 0 or steps_taken == steps


def units(skills: Sequence[Skill], general_together: bool) -> list[Unit]:
    """Group skills for auditing. Each is a unit alone, unless the general ones are to form the first unit together."""
    general = [skill for skill in skills if skill.type == GENERAL]
    if not (general_together and general):
        return [[skill] for skill in skills]
    return [general, *([skill] for skill in skills if skill.type != GENERAL)]


def longest_unaudited(candidates: Iterable[Unit], decisions: Iterable[Decision]) -> list[Unit]:
    """Sort units by their last audit in this stage's `decisions`, oldest first, and then by fewest audits."""
    last = {decision.skill: decision.step for decision in decisions if decision.measurement}
    return sorted(candidates, key=lambda unit: (last.get(unit[0].id, -1), len(unit[0].current_estimates)))


@dataclass(frozen=True)
class AuditRound:
    """What the training loop gives a kind when an audit is due."""

    play: PlayEpisodes
    position: StagePosition
    count_tokens: Callable[[str], int]
    is_last: bool = False
    """Whether the stage ends here. A skill written now would be evaluated without ever having been measured."""
    repeats_tasks: bool = False
    """Whether the stage has been through all its training tasks, so that the policy may know them by heart."""


class Audit:
    """One audit of a fixed policy and a fixed set of skills. Outcomes are cached, so no episode is played twice."""

    def __init__(
        self, library: Library, env: str, play: PlayEpisodes, settings: AuditSettings, position: StagePosition
    ) -> None:
        self._library, self._name, self._play, self._settings = library, env, play, settings
        self._env, self._seed = library.envs[env], derive_seed(position, env)
        self._pool = shuffled(self._env.tasks("validation"), self._seed)
        self._drawn = self._pool[: settings.tasks]
        self._shown = {task: library.shown(task, env) for task in self._pool}
        self._outcomes: dict[Play, bool | None] = {}
        self._exposed: set[tuple[Task, str]] = set()

    def retrievals(self) -> Counter[str]:
        return Counter(skill.id for task in self._drawn for skill in self._shown[task])

    def success_by_type(self) -> dict[str, float]:
        wins = defaultdict(list)
        for task, won in zip(self._drawn, self._wins([(task, self._shown[task]) for task in self._drawn]), strict=True):
            if won is not None:
                wins[task.type].append(won)
        return {name: fmean(outcomes) for name, outcomes in wins.items()}

    def routed(self, unit: Unit) -> dict[Task, list[Skill]]:
        """Map up to `pairs` tasks that are shown the unit, or would be if it were active, to all their skills."""
        ids, found = {skill.id for skill in unit}, {}
        for task in self._pool:
            shown = self._shown[task] if unit[0].active else self._library.shown(task, self._name, also=unit)
            if any(skill.id in ids for skill in shown):
                found[task] = shown
                if len(found) == self._settings.pairs:
                    break
        return found

    def measure(self, unit: Unit) -> Measurement | None:
        """Play tasks with and without the unit, which no skill replaces. Return None if no pair could be played."""
        routed, ids = self.routed(unit), {skill.id for skill in unit}
        without = [(task, [skill for skill in shown if skill.id not in ids]) for task, shown in routed.items()]
        wins = self._wins([*routed.items(), *without])
        pairs = [pair for pair in zip(wins[: len(routed)], wins[len(routed) :], strict=True) if None not in pair]
        if not pairs:
            return None
        helped, harmed = pairs.count((True, False)), pairs.count((False, True))
        return Measurement(pairs=len(pairs), wins=helped + pairs.count((True, True)), helped=helped, harmed=harmed)

    def overlap(self, unit: Unit, other: Unit) -> float:
        """The share of a unit's tasks that were also shown the other unit when the audit began."""
        return fmean([any(skill is other[0] for skill in self._shown[task]) for task in self.routed(unit)] or [0])

    def _wins(self, arms: Sequence[tuple[Task, Sequence[Skill]]]) -> list[bool | None]:
        plays = [Play(task, derive_seed(self._seed, task.id), self._library.lines(shown)) for task, shown in arms]
        if new := [play for play in dict.fromkeys(plays) if play not in self._outcomes]:
            for play, episode in zip(new, self._play(self._env, new), strict=True):
                self._outcomes[play] = episode.success if episode else None
        for task, shown in arms:
            for skill in shown:
                skill.exposure += (task, skill.id) not in self._exposed
                self._exposed.add((task, skill.id))
        return [self._outcomes[play] for play in plays]
