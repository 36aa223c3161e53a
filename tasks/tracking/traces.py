"""Sampled episodes as MLflow traces: a span for the episode, and one for each turn."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import mlflow
from mlflow import MlflowClient

from ratchet.storage.store import fingerprint
from ratchet.training.evaluation import Evaluation
from ratchet.training.transcripts import Transcript

_TRACES_PER_OUTCOME = 2


def log_traces(client: MlflowClient, run_id: str, stage: str, row: Mapping[str, Evaluation]) -> None:
    run = client.get_run(run_id)
    sampled = {env: _first_of_each_outcome(evaluation) for env, evaluation in row.items()}
    # Logged episodes are recognised by content, since a stage that is given more steps keeps its MLflow run.
    marks = {env: fingerprint([env, episodes])[:12] for env, episodes in sampled.items()}
    fresh = {env: sampled[env] for env in row if marks[env] not in run.data.tags.get("ratchet.traced", "")}
    if not fresh:
        return
    with _exporting_to(client.tracking_uri):
        for env, episodes in fresh.items():
            for episode in episodes:
                root = client.start_trace(
                    f"{env}: {episode.task}",
                    "AGENT",
                    {"goal": episode.goal},
                    tags={"stage": stage, "env": env, "success": str(episode.success).lower()},
                    experiment_id=run.info.experiment_id,
                    run_id=run_id,
                )
                for number, turn in enumerate(episode.turns, start=1):
                    name = f"{number}. {turn.action or 'out of format'}"[:80]
                    span = mlflow.start_span_no_context(name, "LLM", root, {"observation": turn.observation})  # type: ignore[arg-type]
                    span.end({"reply": turn.reply, "action": turn.action})
                root.end({"success": episode.success, "score": episode.score, "turns": len(episode.turns)})
    client.set_tag(run_id, "ratchet.traced", " ".join(marks.values()))


def _first_of_each_outcome(evaluation: Evaluation) -> list[Transcript]:
    wins, losses = ([one for one in evaluation.transcripts if one.success == won] for won in (True, False))
    return [*wins[:_TRACES_PER_OUTCOME], *losses[:_TRACES_PER_OUTCOME]]


@contextmanager
def _exporting_to(uri: str) -> Iterator[None]:
    """Set MLflow's global tracking URI for the block, since traces ignore the client. Restore its variable after."""
    before, variable = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None, "MLFLOW_TRACKING_URI"
    named = os.environ.get(variable)
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.flush_trace_async_logging()
        mlflow.set_tracking_uri(None if before == named else before)  # type: ignore[arg-type]
        os.environ.update({variable: named} if named else {})
