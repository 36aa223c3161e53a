"""`ratchet data check`."""

from ratchet.cli.options import Assignments, Profile
from ratchet.cli.terminal import TerminalProgress, plain_console
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace
from ratchet.tasks.checks.data_checks import DATA_DOCS, findings, require_passed
from ratchet.tasks.checks.preflight import check_before_start
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime


def check_data(profile: Profile = "laptop", settings: Assignments = []) -> None:
    workspace, progress = Workspace.find(), TerminalProgress(plain_console())
    config = load_config(workspace.root, profile, settings)
    check_before_start(workspace, config)
    with Runtime(workspace, config, progress) as runtime:
        result = Results(runtime, Runner(workspace, progress)).folder(Graph(config).checks)
    for suite, broken in findings(result).items():
        progress.say(f"{'FAILED' if broken else 'passed'}  {suite}")
    require_passed(result)
    progress.say(f"Data Docs: {result / DATA_DOCS / 'index.html'}")
