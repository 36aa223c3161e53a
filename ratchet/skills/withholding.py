"""Measures every skill at once, by withholding skills at random from the episodes that training plays anyway.

A skill is shown with probability q. For an episode with success R, whose group's other episodes have the mean b,

    (R − b) · (z − q) / (q · (1 − q))

has the skill's contribution as its expectation, where z is 1 if the skill was shown and 0 if not. Rescoring replaces z
with the probability that the skill was shown, given what the policy did. That has the same expectation and less
variance, because an episode that the skill did not influence then counts for nothing, however it ended.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from pydantic import BaseModel, Field, PositiveInt

from ratchet.common.seeds import generator
from ratchet.common.settings import Settings
from ratchet.envs.base import Task
from ratchet.episodes import Episode, Group
from ratchet.skills.bank import Estimate, Skill
from ratchet.skills.library import Library

Likelihoods = Callable[[Sequence[tuple[Episode, Sequence[str]]]], list[float]]
"""Gives the log-probability of each episode's replies, had it been shown these lines."""


class WithholdingSettings(Settings):
    chance: float = Field(default=0.25, gt=0, lt=1)
    """Probability that a skill which a training episode measures is left out of its prompt."""
    per_episode: PositiveInt = 4
    """Maximum number of skills that one episode measures. Those on trial come first, and the rest are drawn."""
    rescore: bool = True
    """Whether to weigh each episode by how much the skill changed its likelihood. That needs fewer episodes, above
    all where replies are short. Each episode of a group with mixed results costs a forward pass for each measured
    skill, and one more."""


class Tally(BaseModel):
    """Sums over the episodes that have measured a skill. Episodes of a group are summed before they are squared."""

    episodes: int = 0
    shown: int = 0
    wins: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def estimate(self) -> Estimate:
        # The squares are taken about zero and one disagreeing episode is added, so a few groups never look certain.
        count, variance = self.episodes, (self.squares + 1) / self.episodes**2
        return Estimate(episodes=count, success=self.wins / count, difference=self.total / count, variance=variance)


class Findings(BaseModel):
    """What the training episodes have shown since the last audit."""

    skills: dict[str, Tally] = Field(default_factory=dict)
    outcomes_by_type: dict[str, list[bool]] = Field(default_factory=dict)


@dataclass(frozen=True)
class _Draw:
    retrieved: Sequence[Skill]
    measured: Sequence[str]
    withheld: frozenset[str]

    def shown(self, flipped: str | None = None) -> list[Skill]:
        """The skills in the episode's prompt, or those that it would have had if one coin had fallen the other way."""
        return [skill for skill in self.retrieved if (skill.id in self.withheld) == (skill.id == flipped)]


@dataclass(frozen=True)
class _Played:
    episode: Episode
    draw: _Draw
    surprise: float
    """The episode's success, less the mean success of the others in its group."""

    @property
    def is_telling(self) -> bool:
        """Whether the episode can move an estimate. Only such episodes are rescored."""
        return bool(self.surprise and self.draw.measured)


class Withholding:
    def __init__(self, library: Library, settings: WithholdingSettings) -> None:
        self._library, self._settings = library, settings
        self.findings = Findings()

    def lines_in(self, task: Task, seed: int) -> tuple[str, ...]:
        retrieved = self._library.shown(task, self._library.env)
        return self._library.lines(self._draw(task, retrieved, seed).shown())

    def _draw(self, task: Task, retrieved: Sequence[Skill], seed: int) -> _Draw:
        """The draw depends on nothing but the episode's seed and the bank, so it can be made again afterwards."""
        coins = generator(seed, "withholding")
        # A written skill would look better than it is on the tasks that it was derived from.
        fair = [skill for skill in retrieved if task.id not in skill.provenance.tasks]
        in_turn = sorted(fair, key=lambda skill: (not skill.is_unproven, coins.random()))
        measured = [skill.id for skill in in_turn[: self._settings.per_episode]]
        return _Draw(retrieved, measured, frozenset(one for one in measured if coins.random() < self._settings.chance))

    def observe(self, groups: Sequence[Group], likelihoods: Likelihoods) -> None:
        """Add a step's episodes to the findings. The bank must be the one that they were played with.

        Where rollouts overlap with updates, the likelihoods come from weights that are one update newer.
        """
        played = [self._played(group) for group in groups]
        telling = [one for group in played for one in group if one.is_telling]
        beliefs = iter(self._rescored(telling, likelihoods) if self._settings.rescore else map(_coins, telling))
        shown_chance = 1 - self._settings.chance
        for group in played:
            sums: dict[str, float] = {}
            for one in group:
                self._count(one)
                for skill, belief in next(beliefs).items() if one.is_telling else ():
                    weight = (belief - shown_chance) / (shown_chance * self._settings.chance)
                    sums[skill] = sums.get(skill, 0.0) + one.surprise * weight
            for skill, total in sums.items():
                self.findings.skills[skill].total += total
                self.findings.skills[skill].squares += total**2

    def _played(self, group: Group) -> list[_Played]:
        """An episode that is alone in its group has nothing to be compared with, and is left out."""
        own = [(episode, episode.seed) for episode in group.episodes if episode.seed is not None]
        wins, others = sum(episode.success for episode, _ in own), len(own) - 1
        if others < 1:
            return []
        draw = partial(self._draw, group.task, self._library.shown(group.task, self._library.env))
        return [_Played(one, draw(seed), one.success - (wins - one.success) / others) for one, seed in own]

    def _count(self, one: _Played) -> None:
        self.findings.outcomes_by_type.setdefault(one.episode.task.type, []).append(one.episode.success)
        for skill in one.draw.measured:
            tally = self.findings.skills.setdefault(skill, Tally())
            tally.episodes += 1
            tally.shown += skill not in one.draw.withheld
            tally.wins += one.episode.success

    def _rescored(self, played: Sequence[_Played], likelihoods: Likelihoods) -> list[dict[str, float]]:
        """For each episode and measured skill, return the probability that it was shown, given the policy's replies."""
        # The prompt that was played is scored too, since a sampler's probabilities differ a little from the learner's.
        lines, prior = self._library.lines, math.log(1 / self._settings.chance - 1)
        asked = [(one.episode, lines(one.draw.shown(skill))) for one in played for skill in (None, *one.draw.measured)]
        scores, beliefs = iter(likelihoods(asked)), []
        for one in played:
            as_played, *flipped = islice(scores, 1 + len(one.draw.measured))
            odds = {
                skill: prior + (other - as_played if skill in one.draw.withheld else as_played - other)
                for skill, other in zip(one.draw.measured, flipped, strict=True)
            }
            beliefs.append({skill: (1 + math.tanh(log_odds / 2)) / 2 for skill, log_odds in odds.items()})
        return beliefs


def _coins(one: _Played) -> dict[str, float]:
    return {skill: float(skill not in one.draw.withheld) for skill in one.draw.measured}
