"""What Prefect is told when an agent has got worse, and the automation that passes that on to a webhook."""

from collections.abc import Sequence
from pathlib import Path

from prefect import get_client
from prefect.blocks.webhook import Webhook
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.states import Failed
from pydantic import SecretStr

from ratchet.common.errors import RegressionError

REGRESSION_EVENT, REFUSAL_EVENT = "ratchet.regression", "ratchet.batch-refused"
_WEBHOOK_BLOCK = "ratchet-alarms"
_OF_FINDING = '{"event": {{ event.event | tojson }}, "text": {{ event.payload.finding | tojson }}}'
_OF_FAILURE = (
    '{"event": {{ event.event | tojson }}, "text": {{ ("The run " ~ event.resource["prefect.resource.name"] '
    '~ " has failed. " ~ event.resource["prefect.state-message"]) | tojson }}}'
)


def regressed(model: str, finding: str, run: Path | None = None) -> State:
    """Emit the event of a regression, and give the state with which the flow should end. Its caller gets the error."""
    error = RegressionError(finding, run)
    _emit(REGRESSION_EVENT, model, str(error))
    # With a name of its own, the state sets off no second alarm for a failed run.
    return Failed(name="Regressed", message=str(error), data=error)


def announce_refusal(model: str, finding: str) -> None:
    _emit(REFUSAL_EVENT, model, finding)


def _emit(event: str, model: str, finding: str) -> None:
    resource = {"prefect.resource.id": f"ratchet.model.{model}", "prefect.resource.name": model}
    emit_event(event, resource, payload={"finding": finding})


def call_on_alarms(url: str, deployments: Sequence[str]) -> None:
    """Have the server post to `url` on those events, and when a run of one of these deployments fails or crashes."""
    webhook = Webhook(url=SecretStr(url), headers={"Content-Type": "application/json"})
    block = webhook.save(_WEBHOOK_BLOCK, overwrite=True)
    failures = EventTrigger(
        expect={"prefect.flow-run.Failed", "prefect.flow-run.Crashed"},
        match_related={"prefect.resource.role": "deployment", "prefect.resource.name": list(deployments)},
    )
    alarms = {
        "ratchet-regression": (EventTrigger(expect={REGRESSION_EVENT, REFUSAL_EVENT}), _OF_FINDING),
        "ratchet-failed-run": (failures, _OF_FAILURE),
    }
    with get_client(sync_client=True) as client:
        for name, (trigger, payload) in alarms.items():
            action = CallWebhook(block_document_id=block, payload=payload)
            automation = AutomationCore(name=name, trigger=trigger, actions=[action])
            if known := client.read_automations_by_name(name):
                client.update_automation(known[0].id, automation)
            else:
                client.create_automation(automation)
