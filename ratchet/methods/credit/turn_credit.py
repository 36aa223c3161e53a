"""What the kinds on the credit axis share: A + λ·c for each turn, and then whitening over the batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from statistics import fmean, stdev
from typing import ClassVar

from pydantic import NonNegativeFloat

from ratchet.common.seeds import shuffled
from ratchet.episodes import Episode
from ratchet.judges.settings import EmbeddedJudgeSettings, JudgeSettings
from ratchet.methods.kind_settings import KindSettings
from ratchet.training.stage import Kind, Stage, Step


class CreditSettings(KindSettings):
    axis = "credit"

    weight: NonNegativeFloat = 0.2
    """λ, the weight of a turn's credit beside its advantage."""
    whiten: bool = True
    """Give the batch's corrected advantages mean 0 and deviation 1."""
    shuffle: bool = False
    """A control: deal the batch's credits out to its turns at random."""


class JudgedSettings(CreditSettings):
    asks_for_numbers: ClassVar[bool] = False
    """Whether the judge gives each action a number in place of a role."""

    judge: JudgeSettings = EmbeddedJudgeSettings()
    """What judges the actions: Ratchet's own judge, which reads the environment's progress, or an LLM."""


def corrected(advantages: Sequence[float], credits: Sequence[float], weight: float, whiten: bool) -> list[float]:
    summed = [advantage + weight * credit for advantage, credit in zip(advantages, credits, strict=True)]
    if not whiten or len(summed) < 2:
        return summed
    mean, scale = fmean(summed), stdev(summed) + 1e-6
    return [(value - mean) / scale for value in summed]


class TurnCredit(Kind, ABC):
    def __init__(self, settings: CreditSettings) -> None:
        self.settings = settings

    @abstractmethod
    def credits(self, stage: Stage, step: Step, episodes: Sequence[Episode]) -> Sequence[float | None]:
        """Return the credit c of every turn of the episodes, in order, with None where the judgement failed."""

    def score(self, stage: Stage, step: Step) -> None:
        settings, episodes = self.settings, [episode for group in step.kept for episode in group.episodes]
        advantages = [value for group in step.kept for turns in group.advantages for value in turns]
        credits = [0.0] * len(advantages)
        if settings.weight and advantages:
            judged = self.credits(stage, step, episodes)
            credits = [credit or 0.0 for credit in judged]
            step.metrics |= {"credit/mean": fmean(credits), "credit/failed_judgements": judged.count(None)}
        if settings.shuffle:
            credits = shuffled(credits, stage.seed, stage.name, step.number, "credits")
            # After the shuffle, the roles do not say which turn got which credit.
            step.roles = ()
        values = iter(corrected(advantages, credits, settings.weight, settings.whiten))
        for group in step.kept:
            group.advantages = [list(islice(values, len(turns))) for turns in group.advantages]
