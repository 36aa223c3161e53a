"""Saved views for MLflow's runs table, which by itself shows no metric and hides a sweep's trials."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ratchet.results.summary import METRIC_TITLES
from ratchet.tasks.tracking.tracker import TrackedRun, Tracker, legal_name

# The UI's own tag and format, as its "Save as new view" writes them.
_TAG = "mlflow.sharedViewState."
_RUNS = "ratchet-runs"


def runs_page(tracker: Tracker) -> str:
    """Saves the view of all runs, and returns its address within MLflow's UI."""
    columns = {
        "tags": ["kind", "method", "delta", "anneal_steps"],
        "metrics": [*METRIC_TITLES],
        "params": ["model.name", "seed"],
    }
    _save(tracker, _RUNS, "Ratchet runs", columns, {})
    return f"#/experiments/{tracker.experiment}/runs?workflowType=machine_learning&viewStateShareKey={_RUNS}"


def save_sweep_view(tracker: Tracker, sweep: TrackedRun, name: str, settings: Sequence[str]) -> None:
    scores = [f"validation/{name}" for name in ("acc", "retained", "forgetting")]
    columns = {"metrics": ["objective", *scores], "params": settings, "tags": ["outcome"]}
    state = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{sweep.id}'",
        "orderByKey": "metrics.`objective`",
        "runsHiddenMode": "SHOW_ALL",
    }
    _save(tracker, sweep.id, f"Sweep {name}", columns, state)


def _save(tracker: Tracker, key: str, title: str, columns: Mapping[str, Sequence[str]], state: dict[str, Any]) -> None:
    """Save a view, or bring its columns up to date. One that the user has changed is kept as it is."""
    selected = [f"{kind}.`{legal_name(name)}`" for kind, names in columns.items() for name in names]
    state = state | {"selectedColumns": selected}
    saved = tracker.client.get_experiment(tracker.experiment).tags.get(_TAG + key)
    if saved is None or _is_outdated(saved, title, state):
        view = {"name": title, "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
        tracker.client.set_experiment_tag(tracker.experiment, _TAG + key, json.dumps(view))


def _is_outdated(saved: str, title: str, state: dict[str, Any]) -> bool:
    """The UI saves the table's whole state, so a view with only Ratchet's keys is one that Ratchet wrote."""
    with suppress(ValueError):
        view = json.loads(saved)
        before = json.loads(view["state"])
        return bool(view["name"] == title and before.keys() == state.keys() and before != state)
    return False
