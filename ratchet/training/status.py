"""What a stage tells its user about a step, so that a run which cannot learn says so at once."""

from collections.abc import Sequence

from ratchet.training.metrics import Metrics

OUT_OF_FORMAT_WARNING_SHARE = 0.5
"""Once this share of replies is out of format, success rates say more about the format than about the task."""


def step_status(metrics: Metrics) -> str:
    if "success" not in metrics:
        return ""
    unreadable = f", {metrics['invalid_rate']:.0%} out of format" if metrics["invalid_rate"] else ""
    return f"success {metrics['success']:.0%}{unreadable}"


def format_warning(stage: str, history: Sequence[Metrics]) -> str | None:
    """Return a warning if most of the last step's replies were out of format, unless its advice was given before."""
    *earlier, now = map(_format_advice, history)
    if now is None or now in earlier:
        return None
    return f"{stage}, step {len(history)}: {history[-1]['invalid_rate']:.0%} of the replies were out of format. {now}"


def _format_advice(metrics: Metrics) -> str | None:
    if metrics.get("invalid_rate", 0) < OUT_OF_FORMAT_WARNING_SHARE:
        return None
    if metrics.get("expert_tokens"):
        return "The demonstrations are teaching the format."
    if "loss/policy" in metrics:
        return "No demonstration was trained on, so only the replies that were in format can teach it."
    return (
        "No demonstration was trained on and no reply was better than another, so this step taught nothing. Give it "
        "demonstrations, raise prompt.max_reply_tokens, or set prompt.actions=choice. `ratchet prompts ENV` shows "
        "what the model is asked."
    )
