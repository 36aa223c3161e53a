"""GRPO: a turn's advantage is how its episode's reward stands among the episodes of the same task."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Literal

from pydantic import Field, NonNegativeFloat

from ratchet.methods.kind_settings import KindSettings
from ratchet.training.samples import ClippedRatio, Entropy, PolicyLoss, ReferenceKL, Row, Sample, Term, rows_of
from ratchet.training.stage import Kind, Stage, Step


class GroupSettings(KindSettings):
    """The settings that every backbone takes."""

    axis = "backbone"

    normalise: Literal["episode", "row"] = "episode"
    """Take a group's mean and deviation over episodes, as the papers do, or over turns, as their code does."""
    std_floor: NonNegativeFloat = 1.0
    """Keeps a group with nearly equal rewards from inflating its small differences. 0 is the papers' rule."""
    kl: NonNegativeFloat = 0.01
    """The weight of the divergence from the stage's first weights."""
    entropy: NonNegativeFloat = 0.001
    """The weight of the entropy bonus."""

    @abstractmethod
    def policy_loss(self) -> PolicyLoss: ...


class ClippedSettings(GroupSettings):
    """The settings of a backbone that clips each token's probability ratio."""

    clip_low: float = Field(default=0.8, gt=0, le=1)
    """The lower clip of the probability ratio."""
    clip_high: float = Field(default=1.2, ge=1)
    """The upper clip of the probability ratio."""
    negative_cap: float = Field(default=3.0, gt=1)
    """With a negative advantage, the ratio counts for no more than this."""

    def policy_loss(self) -> ClippedRatio:
        return ClippedRatio(self.clip_low, self.clip_high, self.negative_cap)


class GrpoSettings(ClippedSettings):
    kind: Literal["grpo"] = "grpo"

    def build(self) -> Kind:
        return Grpo(self)


def group_advantages(
    rewards: Sequence[float], penalties: Sequence[Sequence[float]], by_row: bool, std_floor: float
) -> list[list[float]]:
    """Compute each turn's advantage from its episode's reward and the penalties of the group's turns."""
    values = [[reward - penalty for penalty in turns] for reward, turns in zip(rewards, penalties, strict=True)]
    population = (
        [value for turns in values for value in turns] if by_row else [fmean(turns) for turns in values if turns]
    )
    if len(population) < 2:
        return [[0.0] * len(turns) for turns in values]
    mean, deviation = fmean(population), stdev(population)
    # Episodes can nearly tie while their turns differ, and a penalty must not become an advantage in the thousands.
    spread = 0.0 if by_row else max(max(turns) - min(turns) for turns in values if turns)
    scale = max(deviation, spread, std_floor) + 1e-6
    return [[(value - mean) / scale for value in turns] for turns in values]


class Grpo(Kind):
    def __init__(self, settings: GroupSettings) -> None:
        self.settings = settings

    def gather(self, stage: Stage, step: Step) -> None:
        step.kept = stage.rollout(step, stage.tasks(step))

    def score(self, stage: Stage, step: Step) -> None:
        penalty = stage.env.settings.invalid_penalty
        for group in step.kept:
            group.advantages = group_advantages(
                [episode.reward for episode in group.episodes],
                [[penalty * (turn.action is None) for turn in episode.turns] for episode in group.episodes],
                by_row=self.settings.normalise == "row",
                std_floor=self.settings.std_floor,
            )

    def add_samples(self, stage: Stage, step: Step) -> None:
        scored = [
            (row, [advantages[turn] for turn in row.turns])
            for group in step.kept
            for episode, advantages in zip(group.episodes, group.advantages, strict=True)
            for row in rows_of(episode.turns, stage.settings.temperature)
        ]
        weights = [self.token_weights(row) for row, _ in scored]
        total = sum(map(sum, weights))
        samples = (self._sample(*one, own, total) for one, own in zip(scored, weights, strict=True))
        step.samples += [sample for sample in samples if sample.terms]

    def token_weights(self, row: Row) -> Sequence[float]:
        """Every token of the step counts the same."""
        return [1.0] * len(row.positions)

    def _sample(self, row: Row, advantages: list[float], weights: Sequence[float], total: float) -> Sample:
        settings = self.settings
        terms = (
            Term("policy", settings.policy_loss(), weights, total, float(any(advantages)), advantages),
            Term("kl", ReferenceKL(), weights, total, settings.kl),
            Term("entropy", Entropy(), weights, total, -settings.entropy),
        )
        return Sample(row, tuple(term for term in terms if term.coefficient))
