"""Plays the next step's episodes while the learner updates."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ratchet.common.errors import OutageError
from ratchet.training.metrics import Metrics
from ratchet.training.stage import Stage, Step


def update_with_overlap(parts: Sequence[Stage], steps: Sequence[Step], update: Callable[[], Metrics]) -> Metrics:
    """Run the update, and meanwhile play the next step's rollouts if overlap is on. Hooks keep their usual order."""
    first = parts[0]
    if first.frozen_sampler is None or steps[0].number + 1 == first.settings.steps:
        return update()
    with first.frozen_sampler(), ThreadPoolExecutor(1) as thread:
        updated = thread.submit(update)
        for stage, step in zip(parts, steps, strict=True):
            # The next step meets the same outage, at a point where stopping loses no update.
            with suppress(OutageError):
                stage.play_ahead(Step(step.number + 1, step.group_size))
        return updated.result()
