"""MLflow: a parent run, and a child for each stage."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_METRICS_PER_BATCH
from requests import RequestException

from ratchet.common.credentials import without_credentials, without_secrets
from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.layers import flatten
from ratchet.config.workspace import Workspace
from ratchet.probes.readings import metric_name
from ratchet.results.summary import METRIC_TITLES, Summary
from ratchet.storage.files import content_digest
from ratchet.storage.store import fingerprint
from ratchet.tasks.orchestration.pages import MLFLOW_UI_PORT, UI_HOST, find_flow_page
from ratchet.tasks.tracking.moved_workspace import follow_move
from ratchet.tasks.tracking.outbox import Outbox

_ID_TAG, _PARENT_TAG, _PREFECT_TAG = "ratchet.id", "mlflow.parentRunId", "prefect.flow_run"
_DESCRIPTION_TAG, _PREFECT_LINK = "mlflow.note.content", "[This run in Prefect]({})"
_LONGEST_PARAMETER = 6000
_SECONDS_BETWEEN_WRITES = 5
_SECONDS_TO_CATCH_UP = 10


def legal_name(name: str) -> str:
    """MLflow takes few symbols, and nothing that it could read as a way out of a folder."""
    return re.sub(r"[^\w\-. /]|(?<![^/])[./]|/$", "_", name.replace("@", "_at_"))[:250]


@contextmanager
def reaching_mlflow() -> Iterator[None]:
    """Tells an outage from a refusal. MLflow reports a lost connection as an internal error."""
    try:
        yield
    except (MlflowException, RequestException, BotoCoreError, Boto3Error) as error:
        if not _may_pass(error):
            raise RatchetError(f"MLflow refuses a record (see MLFLOW_TRACKING_URI): {_cause(error)}") from error
        raise OutageError(_cause(error)) from error


def _may_pass(error: Exception) -> bool:
    status = error.get_http_status_code() if isinstance(error, MlflowException) else 500
    if isinstance(error, RequestException) and error.response is not None:
        status = error.response.status_code
    return status >= 500 or status == 429


def _cause(error: Exception) -> str:
    """Return the start of the error's text. It is masked first, since half an address would not be recognised."""
    return without_secrets(str(error))[:300]


class TrackedRun:
    """Each record may be sent any number of times, and is kept once."""

    def __init__(
        self, tracker: "Tracker", name: str, identity: str, kind: str, parent: "TrackedRun | str | None" = None
    ) -> None:
        """A run with the same `identity` is continued. It is looked up with the first record."""
        self.client, self._tracker, self._name, self._identity = tracker.client, tracker, name, identity
        self._kind, self._parent = kind, parent
        self._last_write = -math.inf
        self._flow_page = find_flow_page.get()()
        self._may_reopen = False
        """Whether the block of `active` has begun on a finished run, and has brought nothing new so far."""

    @cached_property
    def id(self) -> str:
        experiment, parent = self._tracker.experiment, self._parent
        found = self.client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{self._identity}'", max_results=1)
        tags = {_ID_TAG: self._identity, "kind": self._kind}
        if parent:
            tags[_PARENT_TAG] = parent if isinstance(parent, str) else parent.id
        run = found[0] if found else self.client.create_run(experiment, run_name=self._name, tags=tags)
        return str(run.info.run_id)

    def send(self, record: Callable[[], object]) -> None:
        """Run a function that writes through `client`. With a server, it is called later and on another thread."""
        self._tracker.send(record)

    def catch_up(self) -> bool:
        """Whether MLflow has every record so far. It does not wait for a server that is away or slow."""
        return self._tracker.outbox.catch_up(_SECONDS_TO_CATCH_UP)

    def deliver(self) -> None:
        self._tracker.outbox.deliver()

    @contextmanager
    def active(self, settings: Mapping[str, Any]) -> Iterator["TrackedRun"]:
        """The block of a run that is no stage ends only when MLflow has all its records.

        A finished run keeps its status, its duration and its link to Prefect until it or a child has a new metric.
        """
        is_outermost = not isinstance(self._parent, TrackedRun)
        try:
            self.send(self._begin)
            if page := self._flow_page:
                self.send(lambda: page.add_link(f"{self._name} in MLflow", self._tracker.page_of(self.id)))
            self.log_params(settings)
            yield self
            self.send(partial(self._end, "FINISHED"))
            if is_outermost:
                self.deliver()
        except BaseException as error:
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            # What stopped the run, such as a full disk, may stop this too, and is the one to report.
            with suppress(Exception):
                self.send(partial(self._end, status))
                if is_outermost:
                    self.catch_up()
            raise
        finally:
            if is_outermost:
                self._tracker.outbox.abandon()

    def _begin(self) -> None:
        self._may_reopen = self.client.get_run(self.id).info.status == "FINISHED"
        if not self._may_reopen:
            self._open()

    def _open(self) -> None:
        """Mark this run and those above it as running. Each is ended by its own block, in whichever process."""
        run_id: str | None = self.id
        while run_id:
            self.client.update_run(run_id, status="RUNNING")
            run_id = self.client.get_run(run_id).data.tags.get(_PARENT_TAG)
        self._link_to_prefect()
        self._may_reopen = False

    def _end(self, status: str) -> None:
        if self.client.get_run(self.id).info.status != "FINISHED":
            # A child may have opened this run again.
            self._link_to_prefect()
            self.client.set_terminated(self.id, status)
        self._may_reopen = False

    def _link_to_prefect(self) -> None:
        """MLflow's page makes no link of a tag, so the description has one too, unless the user has written it."""
        if page := self._flow_page:
            known, tags = self.client.get_run(self.id).data.tags, {_PREFECT_TAG: page.address}
            if known.get(_DESCRIPTION_TAG) in (None, _PREFECT_LINK.format(known.get(_PREFECT_TAG))):
                tags[_DESCRIPTION_TAG] = _PREFECT_LINK.format(page.address)
            self.client.log_batch(self.id, tags=_tags(tags))

    def _log_new(self, metrics: Sequence[Metric]) -> None:
        if metrics and self._may_reopen:
            self._open()
        self.client.log_batch(self.id, metrics)

    def child(self, name: str, result_key: str) -> "TrackedRun":
        return TrackedRun(self._tracker, name, fingerprint([self._identity, result_key]), "stage", self)

    def log_params(self, settings: Mapping[str, Any]) -> None:
        values = {legal_name(key): str(value)[:_LONGEST_PARAMETER] for key, value in flatten(settings).items()}

        def record() -> None:
            known = self.client.get_run(self.id).data
            params = [Param(key, value) for key, value in values.items() if key not in known.params]
            # MLflow refuses a new value for a parameter, and a resumed run may have been given more steps or memory.
            changed = {
                f"now.{key}": value
                for key, value in values.items()
                if known.params.get(key, value) != value or f"now.{key}" in known.tags
            }
            self.client.log_batch(self.id, params=params, tags=_tags(changed))

        self.send(record)

    def tag(self, tags: Mapping[str, str]) -> None:
        self.send(lambda: self.client.log_batch(self.id, tags=_tags(tags)))

    def log_file(self, file: Path, folder: str | None = None) -> None:
        self.send(lambda: self.client.log_artifact(self.id, str(file), folder))

    def log_folder(self, folder: Path, name: str) -> None:
        """Log a folder as an artifact, unless the run has the same content under that name already."""
        tag, content = f"ratchet.{name}", content_digest(folder)[:16]

        def record() -> None:
            if self.client.get_run(self.id).data.tags.get(tag) != content:
                self.client.log_artifacts(self.id, str(folder), name)
                self.client.set_tag(self.id, tag, content)

        self.send(record)

    def log_rows(self, rows: Mapping[int, Mapping[str, float]]) -> None:
        """Log each value at its row's step, unless it is there already."""
        now = time.time()

        def record() -> None:
            names = {legal_name(name) for row in rows.values() for name in row}
            known = {
                (name, metric.step, metric.value)
                for name in names & self.client.get_run(self.id).data.metrics.keys()
                for metric in self.client.get_metric_history(self.id, name)
            }
            metrics = (metric for step, row in rows.items() for metric in _metrics(row, step, now))
            self._log_new([one for one in metrics if (one.key, one.step, one.value) not in known])

        self.send(record)

    def log_history(self, history: Sequence[Mapping[str, float]], final: bool = False) -> None:
        """Log the steps that MLflow does not have yet. Unless `final`, they may wait for a later call."""
        if final or time.monotonic() - self._last_write > _SECONDS_BETWEEN_WRITES:
            self.send(partial(self._log_steps, history, len(history), time.time()))
            self._last_write = time.monotonic()

    def _log_steps(self, history: Sequence[Mapping[str, float]], count: int, now: float) -> None:
        # Each request holds whole steps, so that `steps_done` is right wherever a kill or an outage falls.
        batch: list[Metric] = []
        for step in range(int(self.client.get_run(self.id).data.metrics.get("steps_done", 0)), count):
            metrics = _metrics({**history[step], "steps_done": step + 1}, step, now)
            if len(batch) + len(metrics) > MAX_METRICS_PER_BATCH:
                self._log_new(batch)
                batch = []
            batch += metrics
        self._log_new(batch)

    def log_summary(self, summary: Summary, files: Sequence[Path]) -> None:
        """The matrix is logged as one curve for each environment and probe, whose step is the row.

        Only test scores have bare names, so that no table or chart can set a validation score among them.
        """
        rows = {
            row: {
                f"{measure}/{env}": value
                for measure in ("success", "score")
                for env, value in zip(summary.envs, getattr(summary, measure)[row], strict=True)
            }
            | {metric_name(probe.name, probe.measure): probe.values[row] for probe in summary.probes}
            for row in range(len(summary.rows))
        }
        rows[len(rows) - 1] |= summary.model_dump(include=set(METRIC_TITLES), exclude_none=True)
        prefix = "" if summary.split == "test" else f"{summary.split}/"
        self.log_rows({step: {prefix + name: value for name, value in row.items()} for step, row in rows.items()})
        for file in files:
            self.log_file(file)


def _tags(tags: Mapping[str, str]) -> list[RunTag]:
    return [RunTag(legal_name(key), value[:_LONGEST_PARAMETER]) for key, value in tags.items()]


def _metrics(row: Mapping[str, float], step: int, now: float) -> list[Metric]:
    return [Metric(legal_name(name), value, int(now * 1000), step) for name, value in row.items()]


class Tracker:
    """The server or database that MLFLOW_TRACKING_URI names, or else a database in the workspace."""

    def __init__(self, workspace: Workspace, say: Callable[[str], None] = lambda message: None) -> None:
        named = os.environ.get("MLFLOW_TRACKING_URI")
        if named and named.startswith("http"):
            _require_answer(named)
            # The outbox tries again. MLflow's own client would take minutes to admit an outage.
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        self.outbox = Outbox("MLflow", say)
        database, folder = workspace.private / "mlflow.db", workspace.private / "mlflow-artifacts"
        self.uri, artifacts = (named, None) if named else (f"sqlite:///{quote(str(database))}", folder.as_uri())
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "ratchet")
        # Two first runs at once would both try to create the tables and the experiment.
        with FileLock(workspace.private / "mlflow.lock"):
            try:
                self.client = MlflowClient(self.uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI", self.uri))
                experiment = self.client.get_experiment_by_name(name)
                if not named:
                    follow_move(database, folder)
                self.experiment: str = (
                    experiment.experiment_id if experiment else self.client.create_experiment(name, artifacts)
                )
            except MlflowException as error:
                kind = OutageError if self.uri.startswith("http") and _may_pass(error) else RatchetError
                raise kind(f"MLflow cannot be used (see MLFLOW_TRACKING_URI): {error.message}") from error
        if experiment and experiment.lifecycle_stage != "active":
            raise RatchetError(f"The MLflow experiment {name!r} is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME.")

    def run(self, name: str, identity: str, kind: str = "run", parent: str | None = None) -> TrackedRun:
        run = TrackedRun(self, name, identity, kind, parent)
        with reaching_mlflow():
            # Now, so that two threads cannot both create it.
            _ = run.id
        return run

    def page_of(self, run_id: str) -> str:
        """Give a run's address in a browser. A database has its pages where `ratchet ui` serves them by default."""
        usual = self.uri if self.uri.startswith("http") else f"http://{UI_HOST}:{MLFLOW_UI_PORT}"
        pages = without_credentials(os.environ.get("RATCHET_MLFLOW_UI_URL") or usual).rstrip("/")
        return f"{pages}/#/experiments/{self.experiment}/runs/{run_id}?workflowType=machine_learning"

    def send(self, record: Callable[[], object]) -> None:
        if self.uri.startswith("sqlite:"):
            record()
        else:
            self.outbox.send(reaching_mlflow()(record))


def _require_answer(address: str) -> None:
    """MLflow's own client would retry for minutes. Only the connection is tried: credentials are the client's job."""
    try:
        httpx.get(f"{address.rstrip('/')}/health", timeout=20, verify=False)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OutageError(f"The server that MLFLOW_TRACKING_URI names does not answer: {error}") from error
