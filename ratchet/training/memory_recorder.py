"""Saves rollouts in an environment's memory. It runs in every stage, so that any later one can rehearse them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ratchet.common.seeds import shuffled
from ratchet.common.stopwatch import spending
from ratchet.training.imitation import own_rows
from ratchet.training.memory import EnvMemory
from ratchet.training.samples import Row, rows_of
from ratchet.training.stage import Kind, Stage, Step


class MemoryRecorder(Kind):
    def __init__(self) -> None:
        self.kept, self._has_played = EnvMemory(), False

    def after_step(self, stage: Stage, step: Step) -> None:
        settings, position = stage.settings, (stage.seed, stage.name, step.number, "memory")
        played = [episode for group in step.sampled for episode in group.episodes]
        self._has_played |= bool(played)
        # Episodes with confidential goals are not kept, since token ids can be decoded and results are shared.
        episodes = [episode for episode in played if stage.env.reportable(episode.goal) == episode.goal]
        successes = shuffled([row for one in episodes if one.success for row in own_rows(one)], *position)
        probes = shuffled([row for one in episodes for row in rows_of(one.turns, settings.temperature)], *position)
        self.kept.successes = [*successes, *self.kept.successes][: settings.memory_rows]
        self.kept.probes = [*probes, *self.kept.probes][: settings.drift_rows]

    def after_stage(self, stage: Stage) -> None:
        if stage.env.is_measured_by_loss:
            self._remember_recordings(stage)
        elif not self._has_played and (stage.settings.memory_rows or stage.settings.drift_rows):
            # A stage of pure imitation has played nothing.
            step = Step(stage.settings.steps)
            stage.rollout(step, stage.tasks(step))
            self.after_step(stage, step)
        self.kept = EnvMemory(
            successes=_rescored(stage, self.kept.successes), probes=_rescored(stage, self.kept.probes)
        )

    def _remember_recordings(self, stage: Stage) -> None:
        """No rollout wins a recorded conversation, so later stages must keep the likelihood of the recordings."""
        settings = stage.settings
        tasks = shuffled(stage.env.tasks("train"), stage.seed, stage.name, "memory")
        recorded = (row for task in tasks for row in stage.recorded_rows(task))
        rows = list(islice(recorded, max(settings.memory_rows, settings.drift_rows)))
        self.kept = EnvMemory(successes=rows[: settings.memory_rows], probes=rows[: settings.drift_rows])

    def state(self) -> dict[str, Any]:
        return {"kept": self.kept.model_dump(mode="json"), "has_played": self._has_played}

    def restore(self, state: dict[str, Any]) -> None:
        self.kept, self._has_played = EnvMemory.model_validate(state["kept"]), state["has_played"]


def _rescored(stage: Stage, rows: Sequence[Row]) -> list[Row]:
    with spending("update"):
        scored = zip(rows, stage.learner.score(rows), strict=True)
    return [replace(row, sampled_log_probs=tuple(log_probs)) for row, log_probs in scored]
