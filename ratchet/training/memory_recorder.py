"""Saves rollouts in an environment's memory. It runs in every stage, so that any later one can rehearse them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ratchet.common.seeds import shuffled
from ratchet.common.stopwatch import spending
from ratchet.training.imitation import own_rows
from ratchet.training.memory import EnvMemory, StoredLesson
from ratchet.training.samples import Row, rows_of
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step

LIKELIEST_TOKENS = 16
"""How many tokens a lesson lists at each target. A trained policy leaves little probability to the others."""


class MemoryRecorder(Kind):
    def __init__(self) -> None:
        self.kept = EnvMemory()
        """The memory, once the stage is over."""
        self._has_played = False
        self._successes: Sequence[Row] = ()
        self._latest: Sequence[Row] = ()

    def after_step(self, stage: Stage, step: Step) -> None:
        settings, position = stage.settings, (stage.seed, stage.name, step.number, "memory")
        played = [episode for group in step.sampled for episode in group.episodes]
        self._has_played |= bool(played)
        # Episodes with confidential goals are not kept, since token ids can be decoded and results are shared.
        episodes = [episode for episode in played if stage.env.reportable(episode.goal) == episode.goal]
        successes = shuffled([row for one in episodes if one.success for row in own_rows(one)], *position)
        latest = shuffled([row for one in episodes for row in rows_of(one.turns, settings.temperature)], *position)
        self._successes = [*successes, *self._successes][: settings.memory_rows]
        self._latest = [*latest, *self._latest][: _latest_count(settings)]

    def after_stage(self, stage: Stage) -> None:
        settings = stage.settings
        if stage.env.is_measured_by_loss:
            self._remember_recordings(stage)
        elif not self._has_played and (settings.memory_rows or _latest_count(settings)):
            self._play(stage)
        probes = self._latest[: settings.drift_rows]
        # A stage that is too short to fill both teaches from its probes, and not from nothing.
        taught = (self._latest[len(probes) :] or probes)[: settings.lesson_rows]
        with spending("update"):
            lessons = list(map(StoredLesson.of, taught, stage.learner.top_tokens(taught, LIKELIEST_TOKENS)))
            successes = _rescored(stage, self._successes)
            self.kept = EnvMemory(successes=successes, probes=_rescored(stage, probes), lessons=lessons)

    def _play(self, stage: Stage) -> None:
        """A stage of pure imitation has played nothing, so it plays at its end, but never more batches than steps."""
        settings = stage.settings
        for number in range(settings.steps, 2 * settings.steps):
            stage.rollout(step := Step(number), stage.tasks(step))
            self.after_step(stage, step)
            if not 0 < len(self._latest) < _latest_count(settings):
                return

    def _remember_recordings(self, stage: Stage) -> None:
        """No rollout wins a recorded conversation, so later stages must keep the likelihood of the recordings."""
        settings = stage.settings
        tasks = shuffled(stage.env.tasks("train"), stage.seed, stage.name, "memory")
        recorded = (row for task in tasks for row in stage.recorded_rows(task))
        rows = list(islice(recorded, max(settings.memory_rows, _latest_count(settings))))
        self._successes, self._latest = rows[: settings.memory_rows], rows

    def state(self) -> dict[str, Any]:
        so_far = EnvMemory(successes=self._successes, probes=self._latest)
        return {"kept": so_far.model_dump(mode="json"), "has_played": self._has_played}

    def restore(self, state: dict[str, Any]) -> None:
        so_far, self._has_played = EnvMemory.model_validate(state["kept"]), state["has_played"]
        self._successes, self._latest = so_far.successes, so_far.probes


def _latest_count(settings: TrainSettings) -> int:
    return settings.drift_rows + settings.lesson_rows


def _rescored(stage: Stage, rows: Sequence[Row]) -> list[Row]:
    scored = zip(rows, stage.learner.score(rows), strict=True)
    return [replace(row, sampled_log_probs=tuple(log_probs)) for row, log_probs in scored]
