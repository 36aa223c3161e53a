"""Ends a stage that has slipped: it is repaired, or else goes back to the last checkpoint that had held."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ratchet.common.seeds import generator
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.distillation import distillation_samples
from ratchet.training.memory_recorder import MemoryRecorder
from ratchet.training.metrics import Metrics
from ratchet.training.samples import TaughtRow
from ratchet.training.stage import Stage
from ratchet.training.watch import Watch, slipped_at

MENDING_METRICS = ("repaired/", "ratchet/")
"""The beginnings of the metrics that are added to the last step of a stage that has slipped."""
REPAIR_RATE_SHARE = 0.5
"""A repair starts at this share of the stage's learning rate, which then falls linearly to zero."""


@dataclass(frozen=True)
class Settling:
    watch: Watch
    recorders: Sequence[MemoryRecorder]
    """One for each part of the stage."""
    set_aside: Path
    """Where the weights of the stage's end are saved if it goes back, so that they are not lost."""

    def settle(
        self, parts: Sequence[Stage], history: Sequence[Metrics], checkpoints: Checkpoints, go_to: Callable[[int], bool]
    ) -> Metrics:
        """`go_to` puts the learner and the kinds back to a step's checkpoint, and tells whether it could."""
        if not slipped_at(history[-1]):
            return {}
        stage, settings, metrics = parts[0], self.watch.settings, Metrics()
        earlier = [stage.base_samples, *(memory.taught_rows() for memory in stage.memory.values())]
        if settings.repair_steps and any(earlier):
            self._repair(stage, [rows for rows in (*earlier, *self._own_lessons(parts)) if rows])
            readings = self.watch.read()
            metrics = {name: value for one in readings for name, value in one.metrics("repaired").items()}
            metrics["ratchet/repair_steps"] = settings.repair_steps
            if not (still := [str(one) for one in readings if one.has_slipped]):
                stage.say(
                    f"{stage.name} was repaired in {settings.repair_steps} steps: {', '.join(map(str, readings))}."
                )
                return metrics
            stage.say(f"A repair of {settings.repair_steps} steps did not mend {stage.name}: {', '.join(still)}.")
        held = self.watch.last_held(history)
        if settings.go_back and held and held in checkpoints.steps():
            if metrics:
                # What is set aside is what the stage had learnt, and not what the failed repair made of it.
                go_to(len(history))
            stage.learner.save_model(self.set_aside)
            if go_to(held):
                stage.say(
                    f"{stage.name} goes back to step {held}, the last at which nothing had slipped. The weights that "
                    f"it had reached are in its folder {self.set_aside.name}/."
                )
                return metrics | {"ratchet/went_back_to": held}
        reason = "it has no checkpoint at which everything held" if settings.go_back else "go_back is off"
        stage.say(f"{stage.name} ends although it has slipped, since {reason}.")
        return metrics

    def _own_lessons(self, parts: Sequence[Stage]) -> list[list[TaughtRow]]:
        """What the stage has just learnt is distilled too, or the repair would undo it."""
        for stage, recorder in zip(parts, self.recorders, strict=True):
            recorder.after_stage(stage)
        return [recorder.kept.taught_rows() for recorder in self.recorders]

    def _repair(self, stage: Stage, sources: Sequence[Sequence[TaughtRow]]) -> None:
        steps, each = self.watch.settings.repair_steps, math.ceil(self.watch.settings.repair_rows / len(sources))
        for number in range(steps):
            stage.note(f"repairing, step {number + 1} of {steps}")
            draw = generator(stage.seed, stage.name, "repair", number)
            drawn = [draw.sample(rows, min(each, len(rows))) for rows in sources]
            samples = [sample for rows in drawn for sample in distillation_samples("repair", rows, 1.0)]
            stage.learner.update([samples], REPAIR_RATE_SHARE * stage.settings.learning_rate * (1 - number / steps))
