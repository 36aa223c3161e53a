"""GiGPO: GRPO, plus how a turn's return stands among the task's turns that saw the same observation."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Literal

from pydantic import Field, NonNegativeFloat

from ratchet.episodes import Episode
from ratchet.methods.backbone.grpo import ClippedSettings, Grpo
from ratchet.training.stage import Kind, Stage, Step


class GigpoSettings(ClippedSettings):
    kind: Literal["gigpo"] = "gigpo"
    step_weight: NonNegativeFloat = 1.0
    """ω, the weight of the advantage among turns that share a state."""
    discount: float = Field(default=0.95, gt=0, le=1)
    """The factor by which a reward is discounted for each turn between the action and that reward."""

    def build(self) -> Kind:
        return Gigpo(self)


def step_advantages(
    episodes: Sequence[Episode], discount: float, penalty: float, std_floor: float
) -> list[list[float]]:
    returns: dict[str, dict[tuple[int, int], float]] = defaultdict(dict)
    for member, episode in enumerate(episodes):
        for number, turn in enumerate(episode.turns):
            discounted = episode.reward * discount ** (len(episode.turns) - 1 - number)
            returns[turn.observation][member, number] = discounted - penalty * (turn.action is None)
    advantages = [[0.0] * len(episode.turns) for episode in episodes]
    for alike in returns.values():
        if len(alike) > 1:
            mean, scale = fmean(alike.values()), max(stdev(alike.values()), std_floor) + 1e-6
            for (member, number), value in alike.items():
                advantages[member][number] = (value - mean) / scale
    return advantages


class Gigpo(Grpo):
    settings: GigpoSettings

    def score(self, stage: Stage, step: Step) -> None:
        super().score(stage, step)
        settings, penalty = self.settings, stage.env.settings.invalid_penalty
        for group in step.kept:
            by_step = step_advantages(group.episodes, settings.discount, penalty, settings.std_floor)
            group.advantages = [
                [whole + settings.step_weight * own for whole, own in zip(*episode, strict=True)]
                for episode in zip(group.advantages, by_step, strict=True)
            ]
