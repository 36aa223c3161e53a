"""The command line. Only the command that is asked for is imported, so that --help answers at once."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pkgutil import resolve_name

import typer

from ratchet.common.errors import EnvironmentFaultError, RatchetError, RegressionError
from ratchet.common.process_setup import take_over_process
from ratchet.common.text import for_terminal

_GROUPS = {
    "data": "Make, import, fetch and check task data.",
    "env": "Check environments and their experts.",
    "skills": "Look into skill banks, and bring them in and out.",
    "dvc": "The pipeline that `dvc repro` runs.",
}
_COMMANDS = {
    "init": ("init:init", "Make a workspace: git, DVC, params.yaml and sample data."),
    "run": ("run:run", "Train through the stages, and report the retention matrix."),
    "sweep": ("experiments:sweep", "Search the method's settings, or those of sweep.space, on validation tasks."),
    "study": ("experiments:study", "Run methods × seeds, and compare each method with the first."),
    "compare": ("compare:compare_runs", "Paired differences between runs, with their intervals and costs."),
    "eval": ("shipping:evaluate", "Measure a trained agent, any Hugging Face model, or a model behind an endpoint."),
    "export": ("shipping:export", "Write an agent as a Hugging Face folder, with its card, prompts and skills."),
    "serve": ("serve:serve", "Serve an agent as an OpenAI-compatible endpoint, with its prompts and skills."),
    "champion": ("champion:champion", "List the registered versions, measure the champion again, or roll it back."),
    "learn": ("learn:learn", "Train the champion further on each new batch in an inbox."),
    "judge": ("judge:judge", "Score the judge of method.credit against labelled episodes, by role and outcome."),
    "gaussian": ("gaussian:gaussian", "Plot what SFT, RL, SFT→RL and TSRL forget of a mixture of two Gaussians."),
    "bench": (
        "bench:bench",
        "Time Ratchet beside its peers. It takes 20 minutes, and downloads two small models once.",
    ),
    "gpu-check": ("gpu_check:gpu_check", "Check this machine's GPU before a long job, and print JSON lines."),
    "gc": ("gc:gc", "Show what uses the disk, and remove the results and checkpoints that nothing refers to."),
    "ui": ("ui:ui", "Open MLflow and Prefect on the workspace."),
    "deploy": ("deploy:deploy", "Set up prefect.yaml's work pool and scheduled deployments."),
    "play": ("play:play", "Play a task yourself."),
    "prompts": ("prompts:prompts", "Show the exact prompts of one task, and the targets that imitation trains on."),
    "data sample": ("data:write_samples", "Write the sample data afresh."),
    "data import": ("data:import_data", "Copy official data into the workspace, and use it from now on."),
    "data fetch": ("data:fetch_data", "Download official data, check it and import it."),
    "data check": ("data_check:check_data", "Check the tasks, demonstrations and skills that a run would use."),
    "env check": ("env_commands:check", "Check that an environment keeps the promises that training relies on."),
    "env expert": ("env_commands:measure_expert", "Report how often the expert wins, by split and task type."),
    "env compare-alfworld": ("env_commands:compare_alfworld", "Play both ALFWorld engines, and exit 1 if they differ."),
    "skills list": ("skills:list_skills", "Show each skill with its state, contribution and use."),
    "skills explain": ("skills:explain", "Show where a skill came from, and every decision about it with its reason."),
    "skills diff": ("skills:diff", "Show what was added, removed, retired, revived or reworded between two banks."),
    "skills import": ("skills:import_bank", "Make a bank the one that an environment starts from in this workspace."),
    "skills export": ("skills:export", "Write a bank whole as JSON, or its active skills as SKILL.md folders."),
    "dvc write": ("dvc:write_dvc_pipeline", "Write dvc.yaml for the stages that the settings list."),
    "dvc step": ("dvc:dvc_step", "Run one stage of dvc.yaml. `dvc repro` calls this."),
}


def application(words: Sequence[str] | None = None) -> typer.Typer:
    """The commands that `words` do not name are only listed. Without `words`, all are loaded."""
    app = typer.Typer(
        help="Train one agent through a chain of environments, and measure what it keeps.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    groups = {name: typer.Typer(help=summary, no_args_is_help=True) for name, summary in _GROUPS.items()}
    for name, group in groups.items():
        app.add_typer(group, name=name)
    for command, (target, summary) in _COMMANDS.items():
        path = command.split()
        is_wanted = words is None or [word for word in words if word != "--"][: len(path)] == path
        function = resolve_name(f"ratchet.cli.{target}") if is_wanted else lambda: None
        groups.get(path[0], app).command(path[-1], help=summary)(function)
    return app


def main() -> None:
    take_over_process()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(sys.argv[1:])()
    except (RatchetError, EnvironmentFaultError) as error:
        print(for_terminal(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)
    except RegressionError as error:
        print(for_terminal(f"Regression: {error}"), file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        if not error.filename:
            raise
        print(for_terminal(f"Error: {error.filename}: {error.strerror}."), file=sys.stderr)
        sys.exit(2)
