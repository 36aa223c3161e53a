"""`ratchet eval` and `ratchet export`."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli.options import Assignments, Profile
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
from ratchet.tasks.agents.evaluation import Measured, measure
from ratchet.tasks.agents.lookup import require_agent

_ATTEMPTS = 6


def evaluate(
    agent: Annotated[
        str,
        typer.Argument(help="RUN[/STAGE], an export, outputs, models:/NAME@champion, or a Hugging Face model."),
    ],
    envs: Annotated[
        list[str], typer.Option("--env", help="By default, those of its run or of the settings. May be repeated.")
    ] = [],
    url: Annotated[
        str | None,
        typer.Option("--endpoint", metavar="URL", help="Ask this OpenAI-compatible server, for the model AGENT."),
    ] = None,
    api_key_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds the endpoint's key.")
    ] = None,
    profile: Profile = "laptop",
    name: Annotated[str | None, typer.Option(help="The folder under runs/ for the results.")] = None,
    settings: Assignments = [],
    as_json: Annotated[bool, typer.Option("--json", help="Print metrics.json, with the recorded success.")] = False,
) -> None:
    if api_key_variable and not url:
        raise RatchetError("--api-key-variable goes with --endpoint.")
    if "://" in agent:
        raise RatchetError("Name the model, and give its server as an option: ratchet eval MODEL --endpoint URL.")
    if name is not None:
        check_run_name(name)
    endpoint, console = _endpoint(url, agent, api_key_variable) if url else None, plain_console(stderr=as_json)
    workspace = Workspace.find()
    measured = measure(workspace, agent, envs, endpoint, profile, settings, name, TerminalProgress(console))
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


def _readings(measured: Measured) -> Iterator[str]:
    summary = measured.summary
    for column, env in enumerate(summary.envs):
        now, then = summary.success[0][column], measured.recorded.get(env)
        line = f"{env}: {100 * now:.1f}, with the 95% interval {summary.interval_text(0, column)}."
        if then is not None:
            line += " That is the recorded score." if now == then else f" The recorded score is {100 * then:.1f}."
        yield line


def export(
    run: Annotated[str, typer.Argument(help="RUN[/STAGE], outputs[/agents/STAGE], or models:/NAME@champion.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_adapter: Annotated[bool, typer.Option("--adapter", help="Of a LoRA run: the adapter, not merged.")] = False,
    env: Annotated[
        str | None, typer.Option(help="Of an agent with weights for each stage: only those that play this environment.")
    ] = None,
) -> None:
    workspace, console = Workspace.find(), plain_console()
    model = validate(ModelSettings, read_settings(workspace.root / PARAMS_FILE).get("model", {}), "model")
    agent = require_agent(run, workspace)
    agent = agent if env is None else agent.only_for(env)
    from ratchet.tasks.agents.exporting import export_agent

    for need in export_agent(agent, folder, workspace.root, as_adapter, model.trust_remote_code):
        console.print(need, soft_wrap=True)
    console.print(f"The agent is in {folder}. To check it: ratchet eval {shlex.quote(str(folder))}", soft_wrap=True)
