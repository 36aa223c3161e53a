"""MLflow: a parent run, and a child for each stage."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from ratchet.config.layers import flatten
from ratchet.errors import RatchetError
from ratchet.files import content_digest
from ratchet.results.summary import METRIC_TITLES, Summary
from ratchet.store import fingerprint
from ratchet.workspace import Workspace

_ID_TAG = "ratchet.id"
_LONGEST_PARAMETER = 6000
_SECONDS_BETWEEN_WRITES = 5


def legal_name(name: str) -> str:
    """MLflow takes few symbols, and nothing that it could read as a way out of a folder."""
    return re.sub(r"[^\w\-. /]|(?<![^/])[./]|/$", "_", name.replace("@", "_at_"))[:250]


class TrackedRun:
    def __init__(
        self, client: MlflowClient, experiment: str, name: str, identity: str, kind: str, parent: str | None = None
    ) -> None:
        """A run with the same `identity` is continued, so that resuming logs each step once."""
        self.client, self._experiment, self._identity = client, experiment, identity
        found = client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{identity}'", max_results=1)
        tags = {_ID_TAG: identity, "kind": kind} | ({"mlflow.parentRunId": parent} if parent else {})
        run = found[0] if found else client.create_run(experiment, run_name=name, tags=tags)
        self.id: str = run.info.run_id
        self._logged_steps = int(run.data.metrics.get("steps_done", 0))
        self._logged_params: dict[str, str] = dict(run.data.params)
        self._changed_params = {key for key in run.data.params if f"now.{key}" in run.data.tags}
        self._last_write = 0.0

    @contextmanager
    def active(self, settings: Mapping[str, Any]) -> Iterator["TrackedRun"]:
        self.client.update_run(self.id, status="RUNNING")
        self.log_params(settings)
        try:
            yield self
        except BaseException as error:
            self.client.set_terminated(self.id, "FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.client.set_terminated(self.id)

    def child(self, name: str, result_key: str) -> "TrackedRun":
        identity = fingerprint([self._identity, result_key])
        return TrackedRun(self.client, self._experiment, name, identity, "stage", self.id)

    def log_params(self, settings: Mapping[str, Any]) -> None:
        values = {legal_name(key): str(value)[:_LONGEST_PARAMETER] for key, value in flatten(settings).items()}
        self.client.log_batch(
            self.id, params=[Param(key, value) for key, value in values.items() if key not in self._logged_params]
        )
        self._logged_params = values | self._logged_params
        # MLflow refuses a new value for a parameter, and a resumed run may have been given more steps or memory.
        self._changed_params |= {key for key, value in values.items() if value != self._logged_params[key]}
        if changed := self._changed_params & values.keys():
            self.tag({f"now.{key}": values[key] for key in changed})

    def tag(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(
            self.id, tags=[RunTag(legal_name(key), value[:_LONGEST_PARAMETER]) for key, value in tags.items()]
        )

    def log_folder(self, folder: Path, name: str) -> None:
        """Unless the run has this very content already."""
        tag, content = f"ratchet.{name}", content_digest(folder)[:16]
        if self.client.get_run(self.id).data.tags.get(tag) != content:
            self.client.log_artifacts(self.id, str(folder), name)
            self.tag({tag: content})

    def log_rows(self, rows: Mapping[int, Mapping[str, float]]) -> None:
        """Log each value at its row's step, unless it is there already."""
        names = {legal_name(name) for row in rows.values() for name in row}
        known = {
            (name, metric.step, metric.value)
            for name in names & self.client.get_run(self.id).data.metrics.keys()
            for metric in self.client.get_metric_history(self.id, name)
        }
        self._write(
            {
                step: {name: value for name, value in row.items() if (legal_name(name), step, value) not in known}
                for step, row in rows.items()
            }
        )

    def log_history(self, history: Sequence[Mapping[str, float]], final: bool = False) -> None:
        """Log the steps that MLflow does not have yet. Unless `final`, they may wait for a later call."""
        if final or time.monotonic() - self._last_write > _SECONDS_BETWEEN_WRITES:
            self._write(
                {step: {**history[step], "steps_done": step + 1} for step in range(self._logged_steps, len(history))}
            )
            self._logged_steps, self._last_write = max(self._logged_steps, len(history)), time.monotonic()

    def log_summary(self, summary: Summary, files: Sequence[Path]) -> None:
        """The matrix is logged as one curve for each environment, whose step is the row."""
        rows = {
            row: {
                f"{measure}/{env}": value
                for measure in ("success", "score")
                for env, value in zip(summary.envs, getattr(summary, measure)[row], strict=True)
            }
            for row in range(len(summary.rows))
        }
        rows[len(rows) - 1] |= summary.model_dump(include=set(METRIC_TITLES), exclude_none=True)
        self.log_rows(rows)
        for file in files:
            self.client.log_artifact(self.id, str(file))

    def _write(self, steps: Mapping[int, Mapping[str, float]]) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(legal_name(name), value, now, step) for step, row in steps.items() for name, value in row.items()
        ]
        self.client.log_batch(self.id, metrics=metrics)


class Tracker:
    """The server or database that MLFLOW_TRACKING_URI names, or else a database in the workspace."""

    def __init__(self, workspace: Workspace) -> None:
        named = os.environ.get("MLFLOW_TRACKING_URI")
        if named and named.startswith("http"):
            _require_answer(named)
        self.uri = named or f"sqlite:///{quote(str(workspace.private / 'mlflow.db'))}"
        artifacts = None if named else (workspace.private / "mlflow-artifacts").as_uri()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "ratchet")
        # Two first runs at once would both try to create the tables and the experiment.
        with FileLock(workspace.private / "mlflow.lock"):
            try:
                self.client = MlflowClient(self.uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI", self.uri))
                experiment = self.client.get_experiment_by_name(name)
                self.experiment: str = (
                    experiment.experiment_id if experiment else self.client.create_experiment(name, artifacts)
                )
            except MlflowException as error:
                raise RatchetError(f"MLflow cannot be used (see MLFLOW_TRACKING_URI): {error.message}") from error
        if experiment and experiment.lifecycle_stage != "active":
            raise RatchetError(f"The MLflow experiment {name!r} is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME.")

    def run(self, name: str, identity: str, kind: str = "run", parent: str | None = None) -> TrackedRun:
        return TrackedRun(self.client, self.experiment, name, identity, kind, parent)


def _require_answer(address: str) -> None:
    """MLflow's own client would retry for minutes. Only the connection is tried: credentials are the client's job."""
    try:
        httpx.get(f"{address.rstrip('/')}/health", timeout=20, verify=False)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RatchetError(f"The server that MLFLOW_TRACKING_URI names does not answer: {error}") from error
