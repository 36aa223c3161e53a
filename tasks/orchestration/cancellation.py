"""Ends a flow or a task that somebody has stopped on purpose as Cancelled, where Prefect would call it Crashed.

Prefect takes Ctrl-C for a crash. It knows that a SIGTERM comes from a cancellation only while its own handler is
installed, and training replaces that handler so as to save the step first.
"""

import signal
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import get_client, runtime
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException, TerminationSignal
from prefect.states import Cancelled

_MESSAGE = "It was stopped on request. The same run goes on from the last checkpoint."
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Cancellable(Generic[Result]):
    """The body of one task or flow. It holds a cancellation back until Prefect has recorded the state."""

    def __init__(self, action: Callable[[], Result]) -> None:
        self._action = action
        self.stop: KeyboardInterrupt | TerminationSignal | None = None

    def run(self) -> Result | State[Any]:
        try:
            return self._action()
        except (KeyboardInterrupt, TerminationSignal) as stop:
            # A SIGTERM that nobody asked Prefect for, as when a machine is taken away, is a crash and raises alarms.
            if isinstance(stop, TerminationSignal) and not _is_being_cancelled():
                raise
            self.stop = stop
            # Prefect takes a state that a flow or a task returns as the state of its run.
            return Cancelled(message=_MESSAGE)

    def pass_on(self) -> None:
        """Stop the caller too, if the body was stopped."""
        if isinstance(self.stop, TerminationSignal):
            # As a signal, so that a worker process ends rather than take its next job.
            signal.raise_signal(self.stop.signal)
        if self.stop:
            raise self.stop


def cancellable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function under `@flow`, so that a stop on purpose ends its run as Cancelled.

    Whoever called the flow in this process still gets the interruption.
    """

    @wraps(function)
    def flow(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        body = Cancellable(lambda: function(*arguments, **named))
        result, context = body.run(), FlowRunContext.get()
        if body.stop and context and context.flow and context.flow_run and not context.flow_run.deployment_id:
            # A flow that returns a state cannot interrupt its caller, so this one crashes and is then set right.
            context.flow.on_crashed(_cancelling(context.flow_run.id))
            raise body.stop
        return cast(Result, result)

    return flow


def _cancelling(run_id: UUID) -> Callable[..., None]:
    def record_cancellation(flow: object, flow_run: FlowRun, state: object) -> None:
        if flow_run.id == run_id:
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(run_id, Cancelled(message=_MESSAGE), force=True)

    return record_cancellation


def _is_being_cancelled() -> bool:
    # An error here would take the place of the signal, and the task would be tried again.
    with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(runtime.flow_run.root_flow_run_id)).state
        return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False
