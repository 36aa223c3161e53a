"""`ratchet play`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli.options import DataOption, EnvName, EnvProfile
from ratchet.common.errors import RatchetError
from ratchet.common.text import for_terminal
from ratchet.config.loading import env_settings
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Environment, Session
from ratchet.envs.data import DataFolder
from ratchet.envs.registry import environment_class
from ratchet.envs.supervised import open_supervised

_MOST_ACTIONS_SHOWN = 60


@contextmanager
def opened_environment(
    name: str, data: Path | None, profile: str | None = None, assignments: Sequence[str] = ()
) -> Iterator[Environment]:
    """Use the workspace's settings and data, or outside a workspace the defaults and a throwaway sample."""
    if data and not data.is_dir():
        raise RatchetError(f"--data names {data}, which is not a folder.")
    with Workspace.here_or_temporary() as workspace:
        settings = env_settings(workspace.root, name, None, profile, assignments)
        if data:
            env = open_supervised(
                partial(environment_class(name, settings.use), settings, DataFolder(data, "custom", workspace.store))
            )
        else:
            env = open_supervised(partial(workspace.open_environment, name, settings))
        with closing(env):
            yield env


def play(
    env: EnvName,
    task: Annotated[str, typer.Argument(help="A task id, a game.tw-pddl, a WebShop goal's index, or name:variation.")],
    data: DataOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Read an action a line, and print an object a line.")] = False,
    profile: EnvProfile = None,
) -> None:
    if task.endswith(".tw-pddl"):
        data = data or Path()
    with opened_environment(env, data, profile) as opened, opened.start(opened.find_task(task)) as session:
        show = _show_json if as_json else _show_text
        if not as_json and session.goal not in session.observation.text:
            print(for_terminal(session.goal), end="\n\n")
        show(session)
        while not session.observation.done and (line := sys.stdin.readline()):
            if line.strip() == "?" and not as_json:
                print(for_terminal("\n".join(session.every_action())), end="\n> ", flush=True)
            else:
                session.step(line.strip())
                show(session)
        if session.observation.done:
            # A reward that would stop a run should be found here too.
            opened.reward(session.observation)


def _show_json(session: Session) -> None:
    seen = session.observation
    shown = {"observation": seen.text, "actions": list(session.every_action()), "score": seen.score}
    print(json.dumps(shown | {"done": seen.done, "success": seen.success, "goal": session.goal}), flush=True)


def _show_text(session: Session) -> None:
    seen = session.observation
    print(for_terminal(seen.text), end="\n\n")
    if seen.done:
        print(f"{'You won' if seen.success else 'You did not win'}. Score: {seen.score:.2f}")
    else:
        more = "; …" * (len(seen.actions) > _MOST_ACTIONS_SHOWN)
        actions = for_terminal("; ".join(seen.actions[:_MOST_ACTIONS_SHOWN]))
        print(f"Actions (? lists all): {actions}{more}", end="\n> ", flush=True)
