"""The command line. Each command imports what it needs, so that --help answers at once."""

import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli.skills_app import skills_app
from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.common.process_setup import take_over_process
from ratchet.common.text import for_terminal

app = typer.Typer(
    help="Train one agent through a chain of environments, and measure what it keeps.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data_app = typer.Typer(help="Make, import, fetch and check task data.", no_args_is_help=True)
app.add_typer(data_app, name="data")
env_app = typer.Typer(help="Check environments and their experts.", no_args_is_help=True)
app.add_typer(env_app, name="env")
app.add_typer(skills_app, name="skills")
dvc_app = typer.Typer(help="The pipeline that `dvc repro` runs.", no_args_is_help=True)
app.add_typer(dvc_app, name="dvc")

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="An environment, such as alfworld.")]
DataOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Use this data in place of the workspace's.")]
Profile = Annotated[str, typer.Option(help="A built-in profile, one in profiles/, or a YAML file.")]
Name = Annotated[str | None, typer.Option(help="The folder under runs/. The same name again resumes.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Make a workspace: git, DVC, params.yaml and sample data."""
    from ratchet.tasks.new_workspace import create_workspace

    print(f"The workspace {create_workspace(folder).root} is ready. Try `ratchet run --profile smoke` in it.")


@app.command()
def run(
    profile: Profile = "laptop",
    name: Name = None,
    settings: Assignments = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="RUN[/STAGE]", help="Go on from a stage of another run.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and print the settings, estimate GPU memory, and stop.")
    ] = False,
    gpu_memory: Annotated[
        float | None, typer.Option(metavar="GB", help="With --dry-run: for GPUs of this size, not this machine's.")
    ] = None,
) -> None:
    """Train through the stages, and report the retention matrix."""
    from ratchet.cli.run import run

    run(profile, name, settings or [], origin, dry_run, gpu_memory)


@app.command()
def sweep(
    profile: Profile = "laptop",
    name: Name = None,
    settings: Assignments = None,
    trials: Annotated[int | None, typer.Option(min=1, help="In all, those already finished included.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Trials at once, each in a process.")] = None,
) -> None:
    """Search δ and the annealing length, or the keys of sweep.space, on validation tasks."""
    from ratchet.cli.operations import sweep

    counts = [f"sweep.{key}={count}" for key, count in (("trials", trials), ("workers", workers)) if count]
    sweep(profile, name, [*(settings or []), *counts])


@app.command()
def study(
    methods: Annotated[
        list[str] | None,
        typer.Argument(metavar="[METHOD]...", help="Kinds, such as grpo or tsrl+guard, or names in study.methods."),
    ] = None,
    profile: Profile = "laptop",
    name: Name = None,
    settings: Assignments = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many, from 0. By default, 3.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Runs at once, each in a process.")] = None,
) -> None:
    """Run methods × seeds, and compare each method with the first."""
    from ratchet.cli.operations import study

    counts = [f"study.{key}={count}" for key, count in (("seeds", seeds), ("workers", workers)) if count]
    study(profile, name, [*(settings or []), *counts], methods or [])


@app.command()
def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="A run, a study, STUDY/METHOD, or seeds as NAME=RUN,RUN.")
    ],
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the first.")] = None,
    printed: Annotated[str, typer.Option("--format", help="terminal, html, markdown, csv or latex.")] = "terminal",
    output: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Also write a .html, .md, .csv or .tex. May be repeated.")
    ] = None,
) -> None:
    """Paired differences between runs, with their intervals and costs."""
    from ratchet.cli.compare import compare_runs

    compare_runs(runs, baseline, printed, output or [])


@app.command("eval")
def evaluate(
    agent: Annotated[
        str, typer.Argument(help="RUN[/STAGE], an export, models:/NAME@champion, or a Hugging Face name or folder.")
    ],
    env: Annotated[
        list[str] | None, typer.Option(help="By default, those of its run or of the settings. May be repeated.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Ask this OpenAI-compatible server, for the model AGENT.")
    ] = None,
    api_key_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds the endpoint's key.")
    ] = None,
    profile: Profile = "laptop",
    name: Annotated[str | None, typer.Option(help="The folder under runs/ for the results.")] = None,
    settings: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print metrics.json, with the recorded success.")] = False,
) -> None:
    """Measure a trained agent, any Hugging Face model, or a model behind an endpoint."""
    from ratchet.cli.shipping import evaluate

    evaluate(agent, env or [], endpoint, api_key_variable, profile, name, settings or [], as_json)


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="RUN[/STAGE], or models:/NAME@champion.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    adapter: Annotated[bool, typer.Option("--adapter", help="Of a LoRA run: the adapter, not merged.")] = False,
) -> None:
    """Write an agent as a Hugging Face folder, with its card, prompt settings and skill bank."""
    from ratchet.cli.shipping import export

    export(run, folder, adapter)


@app.command()
def champion(
    profile: Profile = "laptop",
    settings: Assignments = None,
    evaluate: Annotated[bool, typer.Option("--evaluate", help="Measure the champion again.")] = False,
) -> None:
    """List the registered versions, with why each was or was not promoted."""
    from ratchet.cli.operations import champion

    champion(profile, settings or [], evaluate)


@app.command()
def judge(
    labelled: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Labelled episodes. By default, Ratchet's own.")
    ] = None,
    profile: Profile = "laptop",
    settings: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as one object.")] = False,
) -> None:
    """Score the judge of method.credit against labelled episodes: F1 for each role, by outcome."""
    from ratchet.cli.judge import judge

    judge(labelled, profile, settings or [], as_json)


@app.command()
def gaussian(
    picture: Annotated[Path, typer.Argument(metavar="[FILE]", help="A .png, .svg or .pdf.")] = Path("gaussian.png"),
    seeds: Annotated[int, typer.Option(min=1)] = 10,
) -> None:
    """Compare SFT, RL, SFT→RL and TSRL on a mixture of two Gaussians, and plot what each forgets."""
    from ratchet.cli.gaussian import gaussian

    gaussian(picture, seeds)


@app.command()
def bench(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="ALFWorld games, in place of the workspace's.")
    ] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="At a size that shows only that each one runs.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as one object.")] = False,
) -> None:
    """Time Ratchet beside its peers. It takes some minutes, and downloads SmolLM2-135M once."""
    from ratchet.cli.bench import bench

    bench(names or [], data, smoke, as_json)


@app.command()
def ui(
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
    browser: Annotated[bool, typer.Option(help="Open both pages.")] = True,
) -> None:
    """Open MLflow and Prefect on the workspace."""
    from ratchet.cli.ui import ui

    ui(mlflow_port, prefect_port, browser)


@app.command()
def deploy(
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the workers find the workspace. By default, as here.")
    ] = None,
) -> None:
    """Set up prefect.yaml's work pool and scheduled deployments."""
    from ratchet.cli.deploy import deploy

    deploy(workspace)


@dvc_app.command()
def write(profile: Profile = "laptop") -> None:
    """Write dvc.yaml for the stages that the settings list."""
    from ratchet.cli.operations import write_dvc_pipeline

    write_dvc_pipeline(profile)


@dvc_app.command()
def step(name: str, profile: Profile = "laptop") -> None:
    """Run one stage of dvc.yaml. `dvc repro` calls this."""
    from ratchet.cli.operations import dvc_step

    dvc_step(name, profile)


@data_app.command("check")
def check_data(profile: Profile = "laptop", settings: Assignments = None) -> None:
    """Check the task sets, demonstrations and skill banks that a run would use."""
    from ratchet.cli.operations import check_data

    check_data(profile, settings or [])


@app.command()
def play(
    env: EnvName,
    task: Annotated[str, typer.Argument(help="A task id, a game.tw-pddl, a WebShop goal's index, or name:variation.")],
    data: DataOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Read an action a line, and print an object a line.")] = False,
) -> None:
    """Play a task yourself."""
    from ratchet.cli.play import play

    play(env, task, data, as_json)


@app.command()
def prompts(
    env: EnvName,
    profile: Profile = "laptop",
    settings: Assignments = None,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="By default, a training task that has a demonstration.")
    ] = None,
    turns: Annotated[int | None, typer.Option(min=1, help="Show only this many turns.")] = None,
) -> None:
    """Show the exact prompts of one task, and the targets that imitation trains on."""
    from ratchet.cli.prompts import prompts

    prompts(env, profile, settings or [], task, turns)


@data_app.command()
def sample(
    missing: Annotated[bool, typer.Option("--missing", help="Write only what is not there yet.")] = False,
) -> None:
    """Write the sample data afresh."""
    from ratchet.config.workspace import Workspace
    from ratchet.tasks.tracking.versioning import record_raw_data

    workspace = Workspace.find()
    workspace.write_samples(replace=not missing)
    if not missing:
        record_raw_data(workspace)
    print(f"The sample data is in {workspace.raw_data / 'sample'}.")


@data_app.command("import")
def import_data(
    env: EnvName, folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder or an archive.")]
) -> None:
    """Copy official data into the workspace, and switch that environment over to it."""
    from ratchet.cli.data import import_data

    import_data(env, folder)


@data_app.command()
def fetch(
    env: EnvName,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Take the files from URL/NAME.")] = None,
    sha256: Annotated[list[str] | None, typer.Option(metavar="NAME=HASH", help="Refuse any other content.")] = None,
) -> None:
    """Download official data, check it and import it."""
    from ratchet.cli.data import fetch_data

    fetch_data(env, mirror, sha256 or [])


@env_app.command()
def check(env: EnvName, data: DataOption = None) -> None:
    """Check that an environment, such as your own, keeps the promises that training relies on."""
    from ratchet.cli.env_commands import check

    check(env, data)


@env_app.command()
def expert(
    env: EnvName,
    data: DataOption = None,
    random_actions: Annotated[int, typer.Option(min=0, help="Take this many at random before the expert starts.")] = 0,
    limit: Annotated[int | None, typer.Option(min=1, help="Play only this many tasks of each split.")] = None,
) -> None:
    """Report how often the expert wins, by split and task type."""
    from ratchet.cli.env_commands import measure_expert

    measure_expert(env, data, random_actions, limit)


@env_app.command()
def compare_alfworld(
    data: DataOption = None,
    test_games: Annotated[int | None, typer.Option(min=0, help="By default, all.")] = None,
    train_games: Annotated[int, typer.Option(min=0)] = 200,
    workers: Annotated[int, typer.Option(min=1)] = 2,
) -> None:
    """Play games on both ALFWorld engines, step by step. Exits 1 if they ever differ."""
    from ratchet.cli.env_commands import compare_alfworld

    if not compare_alfworld(data, test_games, train_games, workers):
        raise typer.Exit(1)


def main() -> None:
    take_over_process()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (RatchetError, EnvironmentFaultError) as error:
        print(for_terminal(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, RatchetError) else 1)
    except OSError as error:
        if not error.filename:
            raise
        print(for_terminal(f"Error: {error.filename}: {error.strerror}."), file=sys.stderr)
        sys.exit(2)
