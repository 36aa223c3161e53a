"""What every step logs, whatever the method."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from ratchet.training.stage import Step

Metrics = dict[str, float]
TIME_PARTS = {part: f"speed/{part}_seconds" for part in ("environment", "prefill", "decode", "update", "sync", "idle")}
"""The activities among which a step's wall time is split, each with its metric."""


def episode_metrics(step: Step) -> Metrics:
    episodes = [episode for group in step.sampled for episode in group.episodes]
    turns = [turn for episode in episodes for turn in episode.turns]
    if not turns:
        return {}
    won = [len(episode.turns) for episode in episodes if episode.success]
    return {
        "success": fmean(episode.success for episode in episodes),
        "score": fmean(episode.score for episode in episodes),
        "reward": fmean(episode.reward for episode in episodes),
        "turns": len(turns) / len(episodes),
        "invalid_rate": fmean(turn.action is None for turn in turns),
        "truncated_prompts": sum(turn.truncated for turn in turns),
        "lost_episodes": step.lost_episodes,
    } | ({"turns_to_finish": fmean(won)} if won else {})


def played_episodes(steps: Sequence[Step]) -> int:
    """Count a step's episodes over all of the stage's environments, including those of skill audits and replays."""
    own = sum(len(group.episodes) for step in steps for group in step.sampled)
    return own + sum(step.audit_episodes + step.replayed_episodes for step in steps)


def speed_metrics(steps: Sequence[Step], rollout_seconds: float, spent: Mapping[str, float]) -> Metrics:
    seconds = sum(spent.values())
    episodes = [episode for step in steps for group in step.sampled for episode in group.episodes]
    sampled_tokens = sum(len(turn.reply.tokens) for episode in episodes for turn in episode.turns)
    trained_tokens = sum(len(sample.row.tokens) for step in steps for sample in (*step.samples, *step.spread_samples))
    return {
        "speed/seconds": seconds,
        "speed/rollout_seconds": rollout_seconds,
        "speed/episodes_per_second": len(episodes) / seconds,
        "speed/sampled_tokens_per_second": sampled_tokens / seconds,
        "speed/trained_tokens_per_second": trained_tokens / seconds,
    } | {metric: spent.get(part, 0.0) for part, metric in TIME_PARTS.items()}
