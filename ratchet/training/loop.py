"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from ratchet.seeds import shuffled
from ratchet.training.evaluation import evaluate
from ratchet.training.samples import Sample
from ratchet.training.stage import Stage, Step

Metrics = dict[str, float]


def train(
    stage: Stage, checkpoint: Path, validation_temperature: float, on_step: Callable[[Sequence[Metrics]], None]
) -> list[Metrics]:
    """Train to the end of the stage, from the checkpoint if there is one. Returns each step's metrics."""
    settings = stage.settings
    history = _resume(stage, checkpoint) if checkpoint.exists() else []
    while len(history) < settings.steps:
        metrics = run_step(stage, len(history))
        history.append(metrics)
        if settings.validate_every and len(history) % settings.validate_every == 0:
            result = evaluate(
                stage.agent, stage.env, "validation", validation_temperature, stage.seed, stage.skills_for
            )
            metrics |= {"validation/success": result.success, "validation/score": result.score}
            if result.without_skills:
                metrics["validation/success_without_skills"] = result.without_skills.success
        if len(history) % settings.checkpoint_every == 0:
            stage.learner.save_checkpoint(checkpoint, {"history": history, "kinds": [k.state() for k in stage.kinds]})
        on_step(history)
    for kind in stage.kinds:
        kind.after_stage(stage)
    return history


def run_step(stage: Stage, number: int) -> Metrics:
    step, settings, started = Step(number), stage.settings, time.perf_counter()
    for kind in stage.kinds:
        kind.before_step(stage, step)
    for kind in stage.kinds:
        kind.gather(stage, step)
    gathered = time.perf_counter()
    for kind in stage.kinds:
        kind.score(stage, step)
    for kind in stage.kinds:
        kind.add_samples(stage, step)
    samples = shuffled(step.samples, stage.seed, stage.name, number, "minibatches")
    rate = settings.learning_rate * (1 - number / settings.steps if settings.schedule == "linear" else 1)
    step.metrics |= stage.learner.update(minibatches(samples, settings.minibatch_rows), rate) | {"learning_rate": rate}
    for kind in stage.kinds:
        kind.after_step(stage, step)
    return _episode_metrics(step) | step.metrics | _speed(step, gathered - started, time.perf_counter() - started)


def minibatches(samples: Sequence[Sample], max_rows: int) -> list[Sequence[Sample]]:
    count = math.ceil(len(samples) / max_rows)
    return [samples[first::count] for first in range(count)]


def _resume(stage: Stage, checkpoint: Path) -> list[Metrics]:
    progress = stage.learner.load_checkpoint(checkpoint)
    for kind, state in zip(stage.kinds, progress["kinds"], strict=True):
        kind.restore(state)
    return list(progress["history"])


def _episode_metrics(step: Step) -> Metrics:
    episodes = [episode for group in step.sampled for episode in group.episodes]
    turns = [turn for episode in episodes for turn in episode.turns]
    if not turns:
        return {}
    return {
        "success": fmean(episode.success for episode in episodes),
        "score": fmean(episode.score for episode in episodes),
        "reward": fmean(episode.reward for episode in episodes),
        "turns": len(turns) / len(episodes),
        "invalid_rate": fmean(turn.action is None for turn in turns),
        "truncated_prompts": sum(turn.truncated for turn in turns),
        "lost_episodes": step.lost_episodes,
    }


def _speed(step: Step, rollout_seconds: float, seconds: float) -> Metrics:
    episodes = [episode for group in step.sampled for episode in group.episodes]
    sampled_tokens = sum(len(turn.reply.tokens) for episode in episodes for turn in episode.turns)
    return {
        "speed/seconds": seconds,
        "speed/rollout_seconds": rollout_seconds,
        "speed/episodes_per_second": len(episodes) / seconds,
        "speed/sampled_tokens_per_second": sampled_tokens / seconds,
        "speed/trained_tokens_per_second": sum(len(sample.row.tokens) for sample in step.samples) / seconds,
    }
