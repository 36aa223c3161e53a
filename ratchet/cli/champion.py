"""`ratchet champion`."""

from typing import Annotated

import typer

from ratchet.cli.options import Assignments, Profile
from ratchet.cli.run import run_flow
from ratchet.cli.terminal import plain_console
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace


def champion(
    profile: Profile = "laptop",
    settings: Assignments = [],
    evaluate: Annotated[bool, typer.Option("--evaluate", help="Measure the champion again.")] = False,
) -> None:
    workspace, console = Workspace.find(), plain_console()
    name = load_config(workspace.root, profile, settings).registry.name
    if evaluate:
        run_flow(workspace, console, "champion:champion", profile, list(settings))
        return
    from ratchet.tasks.tracking.registry import Registry
    from ratchet.tasks.tracking.tracker import Tracker

    registry = Registry(Tracker(workspace).client, workspace, name)
    best = registry.champion()
    for version in registry.versions():
        mark = " (champion)" if best and best.version == version.version else ""
        origin = f"{version.tags.get('run')}/{version.tags.get('stage')}"
        console.print(f"{name}/{version.version}{mark}: {origin}\n  {version.description or ''}", soft_wrap=True)
    if not best:
        console.print(f"{name} has no champion yet.")
