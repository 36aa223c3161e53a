"""`ratchet gc`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from rich.box import SIMPLE_HEAD
from rich.filesize import decimal
from rich.table import Column, Table

from ratchet.cli.terminal import plain_console
from ratchet.config.workspace import Workspace
from ratchet.results.garbage import collect_garbage
from ratchet.storage.usage import usage_of

_HOLDS = {
    ".ratchet/store": "reusable results",
    ".ratchet/resume": "checkpoints",
    ".ratchet/mlflow-artifacts": "registered versions",
    ".ratchet/mlflow.db": "metrics, the registry",
    ".ratchet/prefect": "Prefect's records",
    ".ratchet/embeddings": "embeddings of skills",
    "data": "tasks, demonstrations",
    "outputs": "DVC's outputs",
    ".dvc/cache": "DVC's cache",
}


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be removed, and remove nothing.")] = False,
) -> None:
    workspace, console = Workspace.find(), plain_console()
    console.print(_table(workspace.root))
    collected = collect_garbage(workspace, dry_run)
    for one in collected.folders if dry_run else ():
        console.print(f"  {one.folder.relative_to(workspace.root)}", soft_wrap=True)
    if counts := Counter(one.kind for one in collected.folders):
        kinds = ", ".join(f"{kind} ({count})" for kind, count in counts.items())
        verbs = ("Would remove", "free") if dry_run else ("Removed", "freed")
        console.print(f"{verbs[0]} {kinds}, and {verbs[1]} {decimal(collected.freed_bytes)}.", soft_wrap=True)
    else:
        console.print("There is nothing to remove.")
    if collected.in_use:
        console.print(f"Folders that stay only because a running process uses them: {collected.in_use}.")


def _table(root: Path) -> Table:
    places = dict.fromkeys(sorted(root.glob("runs/*/")), "a run") | {root / at: what for at, what in _HOLDS.items()}
    usages = {place: usage_of([place]) for place in places if place.exists()}
    sizes = (Column(title, justify="right", no_wrap=True) for title in ("Size", "Not shared"))
    table = Table(Column("Folder", overflow="fold"), "Holds", *sizes, box=SIMPLE_HEAD)
    for place, usage in sorted(usages.items(), key=lambda item: -item[1].size):
        table.add_row(str(place.relative_to(root)), places[place], decimal(usage.size), decimal(usage.own))
    table.add_row("all of these", "each file once", decimal(usage_of(usages).size), "")
    return table
