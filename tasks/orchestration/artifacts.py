"""Tables on the page of a flow run."""

import re
from collections.abc import Mapping, Sequence

from prefect.artifacts import create_table_artifact

from ratchet.results.summary import Summary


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
