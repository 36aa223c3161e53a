"""The pipeline's steps as Prefect tasks. Prefect's cache key is the store's key, so the two cannot disagree."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import Task, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from ratchet.common.errors import OutageError, RatchetError
from ratchet.common.progress import Activity, Progress
from ratchet.results.summary import Summary
from ratchet.tasks.graph.runner import Result, Runner, Step
from ratchet.tasks.graph.steps import Job

RETRY_DELAYS = [2.0, 20.0]
shown_progress: ContextVar[Progress | None] = ContextVar("shown_progress", default=None)
"""Set by a command that has a terminal. A flow's parameters are sent to the server, and this cannot be."""


class _LoggedProgress(Progress):
    @contextmanager
    def activity(self, title: str, total: int) -> Iterator[Activity]:
        self.say(title)
        yield Activity()

    def say(self, message: str) -> None:
        get_run_logger().info("%s", message)


def flow_progress() -> Progress:
    return shown_progress.get() or _LoggedProgress()


class PrefectRunner(Runner):
    def do(self, step: Step, action: Callable[[], Result]) -> Result:
        return self._as_task(step, action, cache_policy=NO_CACHE, persist_result=False)

    def result(self, step: Step, job: Job) -> Path:
        store, compute = self.workspace.store, super().result
        self._as_task(
            step,
            lambda: compute(step, job).name,
            cache_key_fn=lambda context, parameters: job.key,
            persist_result=True,
            # Prefect may remember a result that has since been deleted, or that another worker cannot get.
            refresh_cache=not self.has(job),
        )
        return store.path(job.key)

    def _as_task(self, step: Step, action: Callable[[], Result], **caching: Any) -> Result:
        def attempt() -> Result:
            return action()

        def is_worth_retrying(task: object, task_run: object, state: Any) -> bool:
            error = state.result(raise_on_failure=False)
            if worth := isinstance(error, OutageError) or not isinstance(error, RatchetError):
                self.progress.say(f"Trying again to {step}, after: {error}")
            return worth

        task = Task(
            attempt,
            name=step.kind,
            task_run_name=lambda: str(step),
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=is_worth_retrying,
            **caching,
        )
        return task()


def show_table(kind: str, name: str, rows: Sequence[Mapping[str, object]], description: str) -> None:
    """As an artifact of the flow run. Those of the same kind and name are versions of one artifact."""
    key = re.sub(r"[^a-z0-9]+", "-", f"{kind}-{name}".lower()).strip("-")
    create_table_artifact([dict(row) for row in rows], key, description)


def show_retention(summary: Summary) -> None:
    rows = [
        {"agent": summary.row_title(number)}
        | {f"{env} %": round(100 * value, 1) for env, value in zip(summary.envs, row, strict=True)}
        | {f"{probe.name} ({probe.unit})": probe.text(number) for probe in summary.probes}
        for number, row in enumerate(summary.success)
    ]
    headline = ", ".join(f"{title} {value}" for title, value in summary.headline().items())
    show_table("retention", summary.name, rows, f"Success on {summary.split} tasks. {headline}.")


def literal(name: str) -> str:
    """Prefect reads a flow run's name as a format string."""
    return name.replace("{", "{{").replace("}", "}}")
