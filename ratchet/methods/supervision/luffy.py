"""LUFFY: the expert's episode is one member of each group, and its tokens take a shaped off-policy loss."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Literal

from pydantic import PositiveFloat

from ratchet.common.errors import EnvironmentFaultError, as_fault
from ratchet.envs.base import Task
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.training.imitation import target_count
from ratchet.training.samples import ClippedRatio, ReferenceKL, Row, Sample, ShapedProbability, Term, rows_of
from ratchet.training.stage import Kind, Stage, Step

# Finite, since infinity times an advantage of 0 is not a number.
UNCLIPPED = ClippedRatio(0, 1e9, 1e9)


class LuffySettings(KindSettings):
    kind: Literal["luffy"] = "luffy"
    gamma: PositiveFloat = 0.1
    """γ in p / (p + γ), which shapes an expert token's probability."""

    def build(self) -> Kind:
        return Luffy(self)

    def needs(self) -> Needs:
        return Needs(demonstrations=True, rival_episodes=True)

    def method_conflict(self, method: Mapping[str, KindSettings]) -> str | None:
        backbone, credit = method["backbone"], method["credit"]
        if not isinstance(backbone, GrpoSettings):
            return f"luffy has its own advantages and needs the all-fail groups, so it takes grpo, not {backbone.kind}"
        if not credit.is_empty:
            return f"luffy sets rollouts against the expert's episode, which {credit.kind} does not judge. Use outcome"
        return None


def centred(values: Sequence[Sequence[float]]) -> list[list[float]]:
    """Each turn's value less the mean over episodes, with no division by their deviation."""
    mean = fmean(map(fmean, filter(None, values)))
    return [[value - mean for value in turns] for turns in values]


class Luffy(Kind):
    def __init__(self, settings: LuffySettings) -> None:
        self.settings = settings
        self._expert: list[tuple[list[Row], float]] = []

    def before_step(self, stage: Stage, step: Step) -> None:
        step.group_size = stage.settings.group_size - 1

    def score(self, stage: Stage, step: Step) -> None:
        self._expert, penalty = [], stage.env.settings.invalid_penalty
        for group in step.kept:
            rows = stage.recorded_rows(group.task)
            values = [[one.reward - penalty * (turn.action is None) for turn in one.turns] for one in group.episodes]
            advantages = centred([*values, _expert_reward(stage, group.task) if rows else []])
            group.advantages = advantages[:-1]
            self._expert += [(rows, advantage) for advantage in advantages[-1]]
        step.metrics["missing_demonstrations"] = len(step.kept) - len(self._expert)

    def add_samples(self, stage: Stage, step: Step) -> None:
        expert_tokens = sum(target_count(rows) for rows, _ in self._expert)
        played = [row for group in step.kept for episode in group.episodes for row in rows_of(episode.turns, 1.0)]
        count, loss = target_count(played) + expert_tokens, ShapedProbability(self.settings.gamma)
        step.samples = [_unconstrained(sample, count) for sample in step.samples]
        step.samples += [
            Sample(row, (Term("expert", loss, [1.0] * size, count, advantages=[advantage] * size),))
            for rows, advantage in self._expert
            for row in rows
            if advantage and (size := len(row.positions))
        ]
        step.samples = [sample for sample in step.samples if sample.terms]
        step.metrics["expert_tokens"] = expert_tokens


def _expert_reward(stage: Stage, task: Task) -> list[float]:
    """Return a list with the reward of the task's demonstration, or an empty one if the environment breaks down."""
    with suppress(EnvironmentFaultError), as_fault(), stage.env.start(task) as session:
        for action in stage.demonstrations[task.id].actions:
            session.step(action)
        return [stage.env.reward(session.observation)]
    return []


def _unconstrained(sample: Sample, token_count: int) -> Sample:
    """The backbone's sample with no clip and no KL, in a mean that takes in the expert's tokens."""
    terms = (
        replace(term, normaliser=token_count, loss=UNCLIPPED if isinstance(term.loss, ClippedRatio) else term.loss)
        for term in sample.terms
        if not isinstance(term.loss, ReferenceKL)
    )
    return Sample(sample.row, tuple(terms))
