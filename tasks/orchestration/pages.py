"""Where the pages of Prefect and MLflow are, so that a run in either can link to its twin in the other.

This module does not import Prefect, since DVC's stages track their runs without it.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

UI_HOST, MLFLOW_UI_PORT, PREFECT_UI_PORT = "127.0.0.1", 5000, 4200
"""Where `ratchet ui` shows a workspace's embedded databases by default."""


@dataclass(frozen=True)
class FlowPage:
    """The page of one flow run."""

    address: str
    add_link: Callable[[str, str], None]
    """Takes the link's text and its address. It may be called from another thread."""


find_flow_page: ContextVar[Callable[[], FlowPage | None]] = ContextVar("find_flow_page", default=lambda: None)
"""Gives the page of the innermost flow run, if there is one. Prefect's runner sets it."""
