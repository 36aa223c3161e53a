"""Cancels a deployed run that would repeat one that is still going.

A deployment's own `concurrency_limit` would do that with a lease, and Prefect ends a run whose lease it cannot renew.
A server loses its leases when it restarts. This asks only for what the server keeps in its database.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import ParamSpec, TypeVar, cast

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.events.filters import EventFilter
from prefect.states import Cancelled

from ratchet.tasks.orchestration.cancellation import cancellable

LONGEST_SILENCE = timedelta(minutes=7)
"""A run sends a heartbeat every three minutes. One whose worker was killed stays Running, and falls silent."""
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def unless_already_running(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function under `@flow`, so that a deployed run is cancelled if an earlier one does the same work.

    The flow also becomes `cancellable`, whether or not a deployment started it.
    """

    @cancellable
    @wraps(function)
    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        context = FlowRunContext.get()
        if context and context.flow_run and context.flow_run.deployment_id:
            with get_client(sync_client=True) as client:
                run = client.read_flow_run(context.flow_run.id)
                earlier = earlier_twin(client, run, datetime.now(UTC) - LONGEST_SILENCE)
            if earlier:
                # Prefect takes a state that a flow returns as the state of its run.
                return cast(Result, Cancelled(message=f"The run {earlier.name} is still doing the same work."))
        return function(*arguments, **named)

    return guarded


def earlier_twin(client: SyncPrefectClient, run: FlowRun, heard_since: datetime) -> FlowRun | None:
    """A live run of the same deployment and parameters that started first, so that one of any two goes on."""
    running = {"deployment_id": {"any_": [run.deployment_id]}, "state": {"type": {"any_": ["RUNNING"]}}}
    for other in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(running)):
        is_earlier = (other.start_time, other.id) < (run.start_time, run.id)
        if is_earlier and other.parameters == run.parameters and _is_alive(client, other, heard_since):
            return other
    return None


def _is_alive(client: SyncPrefectClient, run: FlowRun, since: datetime) -> bool:
    # The server stores events some seconds late, so a run that has just started has no heartbeat yet.
    if run.start_time and run.start_time > since:
        return True
    heartbeats = {
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
        "occurred": {"since": since},
    }
    return bool(client.read_events(EventFilter.model_validate(heartbeats), limit=1).events)
