"""`ratchet dvc`."""

from ratchet.cli.options import Profile
from ratchet.cli.terminal import TerminalProgress, plain_console, show_results
from ratchet.config.workspace import Workspace
from ratchet.results.dvc_outputs import REPORT
from ratchet.tasks.experiments.dvc_stage import run_dvc_stage
from ratchet.tasks.graph.dvc_yaml import PIPELINE_FILE, write_pipeline


def write_dvc_pipeline(profile: Profile = "laptop") -> None:
    print(f"{PIPELINE_FILE} has the stages {', '.join(write_pipeline(Workspace.find(), profile))}.")


def dvc_step(name: str, profile: Profile = "laptop") -> None:
    workspace, console = Workspace.find(), plain_console()
    if summary := run_dvc_stage(workspace, profile, name, TerminalProgress(console)):
        show_results(console, summary, workspace.root / REPORT / "report.html")
