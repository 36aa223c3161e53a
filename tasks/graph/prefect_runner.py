"""Runs each node as a Prefect task that waits for its inputs. Prefect's cache key is the store's key."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from prefect import Flow, Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import CancelledRun
from prefect.transactions import get_transaction

from ratchet.common.errors import OutageError, RatchetError
from ratchet.common.process_setup import protect_privacy
from ratchet.common.progress import Activity, Progress
from ratchet.config.workspace import Workspace
from ratchet.tasks.graph.node import Node
from ratchet.tasks.graph.runner import Build, Result, Runner
from ratchet.tasks.orchestration.artifacts import current_flow_page
from ratchet.tasks.orchestration.cancellation import Cancellable
from ratchet.tasks.orchestration.pages import find_flow_page

RETRY_DELAYS = [2.0, 20.0]
shown_progress: ContextVar[Progress | None] = ContextVar("shown_progress", default=None)
"""A command with a terminal sets this. It is no parameter of the flows, since those are sent to the server."""


class _LoggedProgress(Progress):
    @contextmanager
    def activity(self, title: str, total: int) -> Iterator[Activity]:
        self.say(title)
        yield Activity()

    def say(self, message: str) -> None:
        get_run_logger().info("%s", message)


class PrefectRunner(Runner):
    def __init__(self, workspace: str | Path) -> None:
        """Each flow makes one first of all, since a deployed flow runs in a process that no command has set up."""
        protect_privacy()
        find_flow_page.set(current_flow_page)
        super().__init__(Workspace.find(Path(workspace)), shown_progress.get() or _LoggedProgress())
        self._awaited: dict[Node, object] = {}
        """For each finished node, what a later task or subflow must wait for to get an edge from it."""

    def do(self, verb: str, subject: str, action: Callable[[], Result], after: Sequence[Node] = ()) -> Result:
        result: Result = self._task(verb, subject, action, after, cache_policy=NO_CACHE, persist_result=False).result()
        return result

    def group(self, flow: str, title: str, action: Callable[[], Result], after: Sequence[Node] = ()) -> Result:
        """A group is a subflow. Each flow run has a page of its own, on which the subflow stands for its nodes."""
        # Prefect draws an edge from a subflow only to what waits for the very object that it returned.
        body = Cancellable(lambda: SimpleNamespace(result=action()))

        def grouped() -> object:
            return body.run()

        # Prefect reads a flow run's name as a format string.
        subflow: Any = Flow(grouped, name=flow, flow_run_name=title.replace("{", "{{").replace("}", "}}"))
        upstream, outside, self._awaited = self._awaited_for(after), self._awaited, {}
        try:
            returned = subflow(wait_for=upstream)
        except CancelledRun:
            body.pass_on()
            raise
        self._awaited = outside | dict.fromkeys(self._awaited, returned)
        result: Result = returned.result
        return result

    def result(self, node: Node, key: str, build: Build, checkpoints: Path | None = None) -> Path:
        compute = super().result
        state = self._task(
            node.verb,
            node.subject,
            lambda: compute(node, key, build, checkpoints).name,
            node.inputs,
            cache_key_fn=lambda context, parameters: key,
            persist_result=True,
            # Prefect may remember a result that has since been deleted, or that another worker cannot get.
            refresh_cache=not self.has(key),
        )
        state.result()
        self._awaited[node] = state
        return self.workspace.store.path(key)

    def _awaited_for(self, nodes: Sequence[Node]) -> list[Any]:
        return [self._awaited[node] for node in nodes if node in self._awaited]

    def _task(
        self, verb: str, subject: str, action: Callable[[], object], after: Sequence[Node], **caching: Any
    ) -> State[Any]:
        title, body = f"{verb} {subject}".strip(), Cancellable(action)

        def attempt() -> object:
            result = body.run()
            if body.stop and (transaction := get_transaction()):
                # Prefect would otherwise cache the cancelled task as one that has a result.
                transaction.write_on_commit = False
            return result

        def is_worth_retrying(task: object, task_run: object, state: Any) -> bool:
            error = state.result(raise_on_failure=False)
            if worth := isinstance(error, OutageError) or not isinstance(error, RatchetError):
                self.progress.say(f"Trying again to {title}, after: {error}")
            return worth

        task = Task(
            attempt,
            name=verb,
            task_run_name=lambda: title,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=is_worth_retrying,
            **caching,
        )
        state: State[Any] = task(return_state=True, wait_for=self._awaited_for(after))
        body.pass_on()
        return state
