"""The training loop, which every method shares."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from ratchet.common.errors import OutageError
from ratchet.common.seeds import shuffled
from ratchet.common.stopwatch import spending, timed
from ratchet.training.checkpoint_writer import CheckpointWriter
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.evaluation import evaluate
from ratchet.training.metrics import Metrics, episode_metrics, played_episodes, speed_metrics
from ratchet.training.notice import Notice
from ratchet.training.samples import Sample
from ratchet.training.settling import Settling
from ratchet.training.stage import Kind, Stage, Step
from ratchet.training.stopping import deferring_signals
from ratchet.training.watch import slipped_at


def train(
    parts: Sequence[Stage],
    checkpoint: Path,
    validation_temperature: float,
    on_step: Callable[[Sequence[Metrics]], None],
    also_saved: int | None = None,
    on_checkpoint: Callable[[], None] = lambda: None,
    settling: Settling | None = None,
) -> list[Metrics]:
    """Train to the end of the stage, resuming from the newest checkpoint, and return each step's metrics.

    `parts` has one entry for each environment of the stage. After a failure, call it again with new parts.
    `also_saved` is a step after which there is a checkpoint, whether or not one is due, and it is never pruned.
    `settling` mends a stage that its watch finds to have slipped.
    """
    settings, learner, notice, history = parts[0].settings, parts[0].learner, Notice(), list[Metrics]()
    kinds = [kind for stage in parts for kind in stage.kinds]
    checkpoints = Checkpoints(checkpoint, also_saved, lambda: settling.watch.last_held(history) if settling else None)
    history += _restored(kinds, checkpoints.load(learner, parts[0].say))
    if history:
        parts[0].say(f"{parts[0].name} goes on from its checkpoint after step {len(history)}.")

    def validates(step: int) -> bool:
        return bool(settings.validate_every and step % settings.validate_every == 0)

    writer = CheckpointWriter(checkpoints, learner, parts[0].say, on_checkpoint)
    with deferring_signals(parts[0].say) as is_stopping, writer:
        while len(history) < settings.steps:
            started = time.monotonic()
            history.append(run_step(parts, len(history)))
            if validates(done := len(history)):
                history[-1] |= _merged(parts, [_validation(stage, validation_temperature) for stage in parts])
            notice.note_step(time.monotonic() - started, validates(done))
            writer.finish()
            # Read once, since a signal that comes after this line must wait for the next step to be saved.
            is_last = is_stopping()
            if is_last and history[-1].get("lost_episodes"):
                # The signal may have reached the environment's processes too, and so have changed the step.
                break
            is_due = done % settings.checkpoint_every == 0 or done == also_saved or slipped_at(history[-1]) is not None
            if is_last or is_due or notice.may_not_cover(validates(done + 1), writer.longest_seconds):
                writer.start(done, {"history": history, "kinds": [kind.state() for kind in kinds]})
            if is_last or done == settings.steps:
                # No step is left to write beside.
                writer.finish()
            on_step(history)
            if is_last:
                break
    if settling:
        history[-1] |= settling.settle(
            parts, history, checkpoints, lambda step: bool(_restored(kinds, checkpoints.load_step(step, learner)))
        )
    for stage in parts:
        for kind in stage.kinds:
            kind.after_stage(stage)
    return history


def run_step(parts: Sequence[Stage], number: int) -> Metrics:
    steps = [Step(number) for _ in parts]
    with timed(remainder="idle") as spent:
        metrics, rollout_seconds = _play_and_update(parts, steps, number)
    return metrics | speed_metrics(steps, rollout_seconds, spent)


def _play_and_update(parts: Sequence[Stage], steps: Sequence[Step], number: int) -> tuple[Metrics, float]:
    """Return the step's metrics, and the seconds that it took to gather its episodes."""
    first, started = parts[0], time.perf_counter()
    hooks = [(kind, stage, step) for stage, step in zip(parts, steps, strict=True) for kind in stage.kinds]
    for kind, stage, step in hooks:
        kind.before_step(stage, step)
    for kind, stage, step in hooks:
        kind.gather(stage, step)
    gathered = time.perf_counter()
    for kind, stage, step in hooks:
        kind.score(stage, step)
    for kind, stage, step in hooks:
        kind.add_samples(stage, step)
    samples = [sample.divided_by(len(parts)) for step in steps for sample in step.samples]
    samples, settings = shuffled(samples, first.seed, first.name, number, "minibatches"), first.settings
    spread = [sample.divided_by(len(parts)) for step in steps for sample in step.spread_samples]
    batches, rate = minibatches(samples, settings.minibatch_rows, spread), settings.rate_at(number)
    first.note(f"updating on {len(samples) + len(spread):,} rows")
    learn = partial(first.learner.update, batches, rate)
    update = _update_with_overlap(parts, steps, learn) | {"learning_rate": rate}
    for kind, stage, step in hooks:
        kind.after_step(stage, step)
    own = _merged(parts, [episode_metrics(step) | step.metrics for step in steps])
    own["episodes"] = played_episodes(steps)
    return own | update, gathered - started


def minibatches(samples: Sequence[Sample], max_rows: int, spread: Sequence[Sample] = ()) -> list[Sequence[Sample]]:
    count = math.ceil(len(samples) / max_rows)
    return [[*samples[first::count], *spread[first::count]] for first in range(count)]


def _update_with_overlap(parts: Sequence[Stage], steps: Sequence[Step], update: Callable[[], Metrics]) -> Metrics:
    """Run the update, and meanwhile play the next step's rollouts if overlap is on. Hooks keep their usual order."""
    first = parts[0]
    if first.frozen_sampler is None or steps[0].number + 1 == first.settings.steps:
        with spending("update"):
            return update()
    with first.frozen_sampler(), ThreadPoolExecutor(1) as thread:
        updated = thread.submit(update)
        for stage, step in zip(parts, steps, strict=True):
            # The next step meets the same outage, at a point where stopping loses no update.
            with suppress(OutageError):
                stage.play_ahead(Step(step.number + 1, step.group_size))
        # Only the part of the update that outlasts the rollouts adds to the step's time.
        with spending("update"):
            return updated.result()


def _restored(kinds: Sequence[Kind], progress: Mapping[str, Any] | None) -> list[Metrics]:
    """Give the kinds their states from a checkpoint, if there is one, and return its history."""
    if not progress:
        return []
    for kind, state in zip(kinds, progress["kinds"], strict=True):
        kind.restore(state)
    return list(progress["history"])


def _validation(stage: Stage, temperature: float) -> Metrics:
    def note(doing: str) -> None:
        stage.note(f"validating, {doing}")

    agent = replace(stage.agent, score=stage.learner.score)
    result = evaluate(agent, stage.env, "validation", temperature, stage.seed, stage.skills_for, note=note)
    bare = {"validation/success_without_skills": result.without_skills.success} if result.without_skills else {}
    loss = {} if result.loss is None else {"validation/loss": result.loss}
    return {"validation/success": result.success, "validation/score": result.score} | bare | loss


def _merged(parts: Sequence[Stage], metrics: Sequence[Metrics]) -> Metrics:
    """Merge the metrics of a stage's environments: NAME is the mean over them, and NAME/ENV is each one's value."""
    if len(parts) == 1:
        return metrics[0]
    means = {name: fmean(one[name] for one in metrics if name in one) for own in metrics for name in own}
    named = zip(parts, metrics, strict=True)
    return means | {f"{name}/{stage.env_name}": value for stage, own in named for name, value in own.items()}
