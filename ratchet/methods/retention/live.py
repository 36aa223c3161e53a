"""Live replay: part of each batch is played afresh in an earlier environment, and all of them are distilled too."""

import math
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveFloat

from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.methods.kind_settings import Needs
from ratchet.methods.retention.distil import Distil, DistillingSettings
from ratchet.methods.supervision.tsrl import TsrlSettings
from ratchet.training.samples import Sample
from ratchet.training.stage import Kind, Stage, Step
from ratchet.training.watch import WatchSettings

NEWEST_SHARE = 0.25
"""How much the latest visit counts in the running estimate of an environment's success."""
LEAST_NEED = 0.05
"""An environment that is always won, or never, is still visited now and then."""


class LiveSettings(DistillingSettings):
    kind: Literal["live"] = "live"
    watch: WatchSettings | None = WatchSettings()
    task_share: PositiveFloat = 0.5
    """The tasks that a step plays in an earlier environment, as a share of this stage's or of its own, if fewer."""
    live_weight: PositiveFloat = 1.0
    """The weight of the loss on those tasks, where the stage's own has 1."""
    delta: float = Field(default=0.5, ge=0, le=1)
    """Where the earlier stage had demonstrations, a replayed task's is imitated if its success rate is at most this."""

    def build(self) -> Kind:
        return Live(self)

    def needs(self) -> Needs:
        return replace(super().needs(), replays=True)


class ReplayRecord(BaseModel):
    """How an earlier environment has fared in this stage's replays."""

    visits: int = 0
    success: float = 0.5
    best: float = 0.0
    owed: float = 0.0

    @property
    def need(self) -> float:
        """It is greatest where success is middling, which leaves most to learn, and where success has fallen."""
        return LEAST_NEED + self.success * (1 - self.success) + max(0.0, self.best - self.success)

    def note(self, success: float) -> None:
        self.visits += 1
        self.success += max(NEWEST_SHARE, 1 / self.visits) * (success - self.success)
        # The first few visits say too little for their mean to count as a level that was reached.
        self.best = max(self.best, self.success) if self.visits * NEWEST_SHARE >= 1 else 0.0


def neediest(standings: dict[str, ReplayRecord]) -> str:
    """Choose the next environment, so that over many steps each is visited in proportion to its need."""
    total = sum(one.need for one in standings.values())
    for one in standings.values():
        one.owed += one.need / total
    standings[chosen := max(standings, key=lambda env: standings[env].owed)].owed -= 1
    return chosen


class Live(Distil):
    settings: LiveSettings

    def __init__(self, settings: LiveSettings) -> None:
        super().__init__(settings)
        self._standings: dict[str, ReplayRecord] = {}
        self._replayed: list[Sample] = []

    def played_envs(self, stage: Stage) -> list[str]:
        return [env for env, earlier in stage.earlier.items() if not earlier.env.is_measured_by_loss]

    def gather(self, stage: Stage, step: Step) -> None:
        self._standings = {env: self._standings.get(env, ReplayRecord()) for env in self.played_envs(stage)}
        if not self._standings:
            return
        standing = self._standings[env := neediest(self._standings)]
        visit = self._visit(stage, stage.earlier[env], standing.visits)
        step.lost_episodes += visit.lost_episodes
        if episodes := [episode for group in visit.sampled for episode in group.episodes]:
            standing.note(success := fmean(episode.success for episode in episodes))
            step.metrics[f"retention/replayed_success/{env}"] = success
        step.replayed_episodes += len(episodes)
        self._replayed = [_as_replay(sample, self.settings.live_weight) for sample in visit.samples]

    def _visit(self, stage: Stage, earlier: Stage, number: int) -> Step:
        """Make the samples of a small step of GRPO in the earlier environment, with TSRL if it has demonstrations."""
        # A stage of many short tasks must not replay as many of an environment whose episodes are long.
        tasks = math.ceil(self.settings.task_share * min(stage.settings.tasks, earlier.settings.tasks))
        settings = earlier.settings.model_copy(
            update={"tasks": tasks, "group_size": max(earlier.settings.group_size, 2)}
        )
        earlier = replace(earlier, name=f"{stage.name} in {stage.env_name}", settings=settings, note=stage.note)
        scaling = _own_settings(earlier, "backbone", "std_floor", "normalise")
        backbone, visit = GrpoSettings(kl=0, entropy=0, **scaling).build(), Step(number)
        backbone.gather(earlier, visit)
        backbone.score(earlier, visit)
        backbone.add_samples(earlier, visit)
        if earlier.demonstrations and visit.sampled:
            winning = _own_settings(earlier, "supervision", "success_score")
            TsrlSettings(delta=self.settings.delta, anneal_steps=None, **winning).build().add_samples(earlier, visit)
        return visit

    def protect(self, stage: Stage, step: Step) -> None:
        super().protect(stage, step)
        step.spread_samples += self._replayed

    def state(self) -> dict[str, Any]:
        return {env: standing.model_dump() for env, standing in self._standings.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._standings = {env: ReplayRecord.model_validate(standing) for env, standing in state.items()}


def _own_settings(earlier: Stage, axis: str, *keys: str) -> dict[str, Any]:
    """Give those of the keys that the environment's own stage had, since they suit its rewards."""
    return {key: value for key, value in earlier.method.get(axis, {}).items() if key in keys}


def _as_replay(sample: Sample, weight: float) -> Sample:
    terms = (replace(one, name=f"replayed_{one.name}", coefficient=weight * one.coefficient) for one in sample.terms)
    return Sample(sample.row, tuple(terms))
