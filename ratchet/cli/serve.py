"""`ratchet serve`."""

import os
import signal
import socket
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
import uvicorn

from ratchet.cli.options import Assignments
from ratchet.cli.terminal import plain_console
from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, assign_all, flatten
from ratchet.config.workspace import Workspace
from ratchet.tasks.serving.following import Follower
from ratchet.tasks.serving.http import KEY_VARIABLE, Admission, Endpoint, is_loopback
from ratchet.tasks.serving.recorder import ConversationRecorder

_SETTABLE = ("model.device", "model.precision", "model.threads", "model.sampler_width", "model.trust_remote_code")


def serve(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="An export, RUN[/STAGE] or models:/NAME@champion.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free port is taken.")] = 8000,
    host: Annotated[str, typer.Option(help=f"Any address but loopback needs a key in {KEY_VARIABLE}.")] = "127.0.0.1",
    env: Annotated[
        str | None, typer.Option("--env", help="For a request whose model is no environment. By default, the last.")
    ] = None,
    most_requests: Annotated[int, typer.Option("--max-requests", min=1, help="Under way at once.")] = 256,
    most_bytes: Annotated[int, typer.Option("--max-bytes", min=1, help="In one request.")] = 1 << 20,
    inbox: Annotated[
        Path | None,
        typer.Option("--record", metavar="DIR", help="Keep conversations, and put rated ones in this inbox."),
    ] = None,
    settings: Assignments = [],
) -> None:
    admission = Admission(os.environ.get(KEY_VARIABLE, "").strip() or None, most_bytes, most_requests)
    if not (admission.key or is_loopback(host)):
        raise RatchetError(f"Others could reach the agent at {host!r}. Set {KEY_VARIABLE} to the key that they need.")
    changes = assign_all(Layer(), settings)
    if other := next((key for key in flatten(changes) if not (key in _SETTABLE or key.startswith("prompt."))), None):
        raise RatchetError(f"{other} cannot be set for serving. These can: {', '.join(_SETTABLE)} and prompt.*.")
    say = partial(plain_console().print, soft_wrap=True)
    with ExitStack() as opened:
        listener = opened.enter_context(_listen(host, port))
        workspace = opened.enter_context(Workspace.here_or_temporary())
        # It is taken from the workspace's root, as the inbox of `ratchet learn` is.
        root = workspace.root if Workspace.around(Path()) else Path()
        recorder = ConversationRecorder(root / inbox) if inbox else None
        follower = opened.enter_context(closing(Follower(source, workspace, changes, env, say)))
        app = Endpoint(follower, admission, say, recorder).app
        # A client that reuses a connection just as the server drops it gets an error, so clients drop them first.
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_keep_alive=600)
        address = f"[{host}]" if ":" in host else host
        say(f"Serving {follower.agent.title} at http://{address}:{listener.getsockname()[1]}/v1")
        say(f"A request's model may be: {', '.join(follower.agent.envs)}. Ctrl-C ends the server.")
        # uvicorn finishes the requests that are under way, and then raises the signal again.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """The port is taken before the model is loaded, so that a busy one is reported at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RatchetError(f"Nothing can listen on port {port} of {host}: {error.strerror}.") from None
