"""`ratchet.environment`."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ratchet.envs import Environment


@contextmanager
def environment(
    name: str | type, settings: Mapping[str, Any] | None = None, *, workspace: str | Path | None = None
) -> Iterator["Environment"]:
    """Open an environment in this process. `settings` lie over what params.yaml has under `envs.NAME`.

    The data is that of the workspace, which by default is the one around the current folder. Outside any workspace,
    it is sample data in a temporary folder.
    """
    from ratchet.config.loading import env_settings
    from ratchet.config.workspace import Workspace

    name = f"{name.__module__}:{name.__qualname__}" if isinstance(name, type) else name
    found = Workspace.around(Path()) if workspace is None else Workspace.find(Path(workspace))
    own = env_settings(found.root if found else Path.cwd(), name, dict(settings or {}))
    with ExitStack() as opened:
        found = found or Workspace(Path(opened.enter_context(tempfile.TemporaryDirectory(prefix="ratchet-"))))
        yield opened.enter_context(closing(found.open_environment(name, own)))
