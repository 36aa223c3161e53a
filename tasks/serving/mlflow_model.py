"""What `mlflow.pyfunc.load_model` makes of a registered version. Its MLmodel file names this module."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ratchet.common.process_setup import protect_privacy
from ratchet.config.workspace import Workspace
from ratchet.envs.chat.completions import completion
from ratchet.tasks.agents.prompter import Prompter
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.serving.batching import whole_replies
from ratchet.tasks.serving.requests import read_request
from ratchet.tasks.serving.served_agent import ServedAgent


class MlflowAgent:
    def __init__(self, folder: Path, model_settings: Mapping[str, Any]) -> None:
        protect_privacy()
        with ExitStack() as opened:
            workspace = opened.enter_context(Workspace.here_or_temporary())
            given = {key: value for key, value in model_settings.items() if value is not None}
            prompter = Prompter(StoredAgent.of(folder), workspace, {"model": given})
            self._agent = opened.enter_context(closing(ServedAgent(folder.name, prompter)))
            # MLflow never closes a model.
            weakref.finalize(self, opened.pop_all().close)

    def predict(self, table: pd.DataFrame, params: Mapping[str, Any] | None = None) -> Any:
        """Answer each row, which is a request for a chat completion. A single row gives one completion, and no list."""
        requests = [read_request(_plain(row)) for row in table.to_dict("records")]
        replies = whole_replies([partial(self._agent.ask, request) for request in requests])
        completions = list(map(completion, requests, replies))
        return completions[0] if len(completions) == 1 else completions


def _plain(value: Any) -> Any:
    """Undo what a table does to JSON: its lists may be arrays, and a field that a row lacks is NaN."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items() if not (isinstance(part, float) and np.isnan(part))}
    return [_plain(part) for part in value] if isinstance(value, list | np.ndarray) else value


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> MlflowAgent:
    return MlflowAgent(Path(path), model_config or {})
