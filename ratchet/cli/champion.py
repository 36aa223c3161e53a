"""`ratchet champion`."""

import getpass
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from ratchet.cli.options import Assignments, Profile
from ratchet.cli.run import run_flow
from ratchet.cli.terminal import plain_console
from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace

if TYPE_CHECKING:
    from ratchet.tasks.tracking.registry import Registry

_LONGEST_REASON = 1000


def champion(
    profile: Profile = "laptop",
    settings: Assignments = [],
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Measure the champion again, and exit 1 if it has fallen.")
    ] = False,
    use: Annotated[
        int | None, typer.Option("--use", metavar="VERSION", help="Make this version the champion, as in a rollback.")
    ] = None,
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="With --use: why, for the record.")] = "",
) -> None:
    if reason and use is None:
        raise RatchetError("--reason goes with --use.")
    if len(reason) > _LONGEST_REASON:
        raise RatchetError(f"--reason may have {_LONGEST_REASON:,} characters.")
    workspace, console = Workspace.find(), plain_console()
    name = load_config(workspace.root, profile, settings).registry.name
    if use is not None or not evaluate:
        from ratchet.tasks.tracking.registry import Registry
        from ratchet.tasks.tracking.tracker import Tracker, reaching_mlflow

        registry = Registry(Tracker(workspace).client, workspace, name)
        with reaching_mlflow():
            if use is None:
                _list_versions(console, registry)
            else:
                console.print(registry.use(registry.find(str(use)), getpass.getuser(), reason), soft_wrap=True)
    if evaluate:
        run_flow(workspace, console, "champion:champion", profile, list(settings))


def _list_versions(console: Console, registry: "Registry") -> None:
    from ratchet.tasks.tracking.registry import WITHDRAWN_TAG

    best = registry.champion()
    for version in registry.versions():
        is_best = best and best.version == version.version
        mark = " (champion)" if is_best else " (withdrawn)" * (WITHDRAWN_TAG in version.tags)
        title = f"{registry.name}/{version.version}{mark}: {version.tags.get('run')}/{version.tags.get('stage')}"
        console.print(f"{title}\n  {version.description or ''}", soft_wrap=True)
    for move in registry.moves():
        console.print(move, soft_wrap=True)
    if not best:
        console.print(f"{registry.name} has no champion yet.{registry.other_models()}", soft_wrap=True)
