"""Tables and links on the page of a flow run."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import httpx
from prefect import get_client
from prefect.artifacts import create_table_artifact
from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import FlowRunContext
from prefect.utilities.urls import url_for

from ratchet.common.credentials import without_credentials
from ratchet.results.summary import Summary
from ratchet.tasks.orchestration.pages import FlowPage


def current_flow_page() -> FlowPage | None:
    context = FlowRunContext.get()
    if not (context and (run := context.flow_run) and (page := url_for(run))):
        return None

    def add_link(text: str, address: str) -> None:
        # Prefect's own function for links takes the flow run from the context, which may have moved on by now.
        title = re.sub(r"[\\\[\]<*_`]", r"\\\g<0>", text)
        link = f"[{title}]({address})"
        # A link that is lost to a restart of the server is no reason to fail a run.
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            client.create_artifact(ArtifactCreate(type="markdown", data=link, description=link, flow_run_id=run.id))

    return FlowPage(without_credentials(page), add_link)


def show_table(kind: str, name: str, rows: Sequence[Mapping[str, object]], description: str) -> None:
    """Tables of the same kind and name are versions of one artifact."""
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
