"""`ratchet eval` and `ratchet export`."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.cli.terminal import TerminalProgress, plain_console, show_matrix
from ratchet.common.errors import RatchetError
from ratchet.config.layers import read_settings
from ratchet.config.loading import PARAMS_FILE
from ratchet.config.model import ModelSettings
from ratchet.config.secret_settings import refuse_secrets
from ratchet.config.validation import validate
from ratchet.config.workspace import Workspace
from ratchet.llm.settings import LlmSettings
from ratchet.results.run_folder import check_run_name
from ratchet.tasks.agents.lookup import require_agent

if TYPE_CHECKING:
    from ratchet.tasks.agents.evaluation import Measured

_ATTEMPTS = 6


def evaluate(
    source: str,
    envs: Sequence[str],
    url: str | None,
    key_variable: str | None,
    profile: str,
    name: str | None,
    settings: Sequence[str],
    as_json: bool,
) -> None:
    if key_variable and not url:
        raise RatchetError("--api-key-variable goes with --endpoint.")
    if "://" in source:
        raise RatchetError("Name the model, and give its server as an option: ratchet eval MODEL --endpoint URL.")
    if name is not None:
        check_run_name(name)
    endpoint, console = _endpoint(url, source, key_variable) if url else None, plain_console(stderr=as_json)
    workspace = Workspace.find()
    # Only now, since torch takes seconds to import.
    from ratchet.tasks.agents.evaluation import measure

    measured = measure(workspace, source, envs, endpoint, profile, settings, name, TerminalProgress(console))
    if as_json:
        print(json.dumps(measured.summary.model_dump(mode="json") | {"recorded": measured.recorded}))
        return
    show_matrix(console, measured.summary)
    for line in (*_readings(measured), f"Report: {measured.folder.report}"):
        console.print(line, soft_wrap=True)


def _endpoint(url: str, model: str, key_variable: str | None) -> LlmSettings:
    if not url.startswith(("http://", "https://")):
        raise RatchetError("--endpoint takes a whole address, such as http://localhost:8000/v1.")
    # One unanswered request ends the evaluation, so it is given more attempts than a judge's.
    written = {"url": url, "model": model, "api_key_variable": key_variable, "attempts": _ATTEMPTS}
    refuse_secrets(written, "endpoint")
    return validate(LlmSettings, written, "endpoint")


def _readings(measured: "Measured") -> Iterator[str]:
    summary = measured.summary
    for column, env in enumerate(summary.envs):
        now, then = summary.success[0][column], measured.recorded.get(env)
        line = f"{env}: {100 * now:.1f}, with the 95% interval {summary.interval_text(0, column)}."
        if then is not None:
            line += " That is the recorded score." if now == then else f" The recorded score is {100 * then:.1f}."
        yield line


def export(source: str, folder: Path, as_adapter: bool) -> None:
    workspace, console = Workspace.find(), plain_console()
    model = validate(ModelSettings, read_settings(workspace.root / PARAMS_FILE).get("model", {}), "model")
    agent = require_agent(source, workspace)
    from ratchet.tasks.agents.exporting import export_agent

    for need in export_agent(agent, folder, workspace.root, as_adapter, model.trust_remote_code):
        console.print(need, soft_wrap=True)
    console.print(f"The agent is in {folder}. To check it: ratchet eval {shlex.quote(str(folder))}", soft_wrap=True)
