"""Distillation from each earlier stage's final policy, on the rows that it left in memory. It plays nothing."""

import math
from collections import defaultdict
from itertools import accumulate, cycle
from typing import Literal

from pydantic import PositiveFloat

from ratchet.common.seeds import generator, shuffled
from ratchet.methods.retention.protecting import Protecting, ProtectingSettings
from ratchet.training.distillation import distillation_samples
from ratchet.training.samples import TaughtRow
from ratchet.training.stage import Kind, Stage, Step


class DistillingSettings(ProtectingSettings):
    kl_weight: PositiveFloat = 3.0
    """The weight of the divergence from each earlier stage's policy, which is a mean over tokens."""
    token_share: PositiveFloat = 0.3
    """The tokens that a step distils on, over all earlier stages, as a share of those that it trains on otherwise."""


class DistilSettings(DistillingSettings):
    kind: Literal["distil"] = "distil"

    def build(self) -> Kind:
        return Distil(self)


class Distil(Protecting):
    settings: DistillingSettings

    def __init__(self, settings: DistillingSettings) -> None:
        self.settings = settings
        self._lessons: dict[str, list[TaughtRow]] | None = None
        self._chances: dict[str, list[float]] = {}

    def protect(self, stage: Stage, step: Step) -> None:
        if self._lessons is None:
            self._lessons = {env: rows for env, memory in stage.memory.items() if (rows := memory.taught_rows())}
            # Each row gets the same share of the tokens, or a few long episodes that go in circles would take most.
            for env, rows in self._lessons.items():
                self._chances[env] = list(accumulate(1 / len(row.tokens) for row in rows))
        played = self.played_envs(stage)
        if step.number == 0:
            for env in stage.memory:
                stage.say(self._how_protected(stage.name, env, env in played, env in self._lessons))
        drawn = self._drawn(stage, step, self._lessons)
        for rows in drawn.values():
            # Where the budget does not reach every environment, those that it does reach stand for them all.
            weight = self.settings.kl_weight * len(self._lessons) / len(drawn)
            step.spread_samples += distillation_samples("distillation", rows, weight)
        step.metrics |= {f"retention/played/{env}": float(env in played) for env in stage.memory}
        step.metrics |= {f"retention/distilled_rows/{env}": len(drawn.get(env, ())) for env in self._lessons}

    def played_envs(self, stage: Stage) -> list[str]:
        return []

    @staticmethod
    def _how_protected(stage: str, env: str, is_played: bool, has_lessons: bool) -> str:
        if is_played:
            return f"{stage} protects {env} by playing it" + (", and from its memory." if has_lessons else ".")
        if has_lessons:
            return f"{stage} protects {env} from its memory alone, and does not play it."
        return f"{stage} cannot protect {env}, since no episode of it was kept."

    def _drawn(self, stage: Stage, step: Step, lessons: dict[str, list[TaughtRow]]) -> dict[str, list[TaughtRow]]:
        """Take a row of each environment in turn, until the budget is spent and every mini-batch has one."""
        position = (stage.seed, stage.name, stage.env_name, step.number, "distil")
        budget = self.settings.token_share * sum(len(sample.row.tokens) for sample in step.samples)
        lacking = math.ceil(len(step.samples) / stage.settings.minibatch_rows)
        draw, drawn = generator(*position), defaultdict(list)
        for env in cycle(shuffled(list(lessons), *position)):
            if budget <= 0 and lacking <= 0:
                break
            [row] = draw.choices(lessons[env], cum_weights=self._chances[env])
            drawn[env].append(row)
            budget, lacking = budget - len(row.tokens), lacking - 1
        return drawn
