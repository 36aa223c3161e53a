"""`ratchet learn`."""

from typing import Annotated

import typer

from ratchet.cli.options import Assignments, Profile
from ratchet.cli.run import run_flow
from ratchet.cli.terminal import plain_console
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace
from ratchet.tasks.inbox.arrivals import DEFAULT_INBOX
from ratchet.tasks.inbox.ledger import FEWEST_ROWS, USUAL_LEAST_ROWS, Ledger


def learn(
    profile: Profile = "laptop",
    settings: Assignments = [],
    inbox: Annotated[
        str, typer.Option(metavar="PLACE", help="A folder, from the workspace's root, or s3://BUCKET/PREFIX.")
    ] = DEFAULT_INBOX,
    least_rows: Annotated[
        int, typer.Option("--min-rows", min=FEWEST_ROWS, help="Fewer new rows wait for more.")
    ] = USUAL_LEAST_ROWS,
    best_of_sweep: Annotated[
        bool, typer.Option("--best-of-sweep", help="Train with the best settings of the latest sweep.")
    ] = False,
    only_lists: Annotated[bool, typer.Option("--list", help="Show what became of each batch, and stop.")] = False,
) -> None:
    workspace, console = Workspace.find(), plain_console()
    if only_lists:
        for line in [*map(str, Ledger(workspace).batches())] or ["No batch has been received."]:
            console.print(line, soft_wrap=True)
        return
    load_config(workspace.root, profile, settings)
    run_flow(workspace, console, "learn:learn", profile, list(settings), inbox, least_rows, best_of_sweep)
