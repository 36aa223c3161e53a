"""`ratchet skills`. Each command imports what it needs, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

import typer

skills_app = typer.Typer(help="Look into skill banks, and bring them in and out.", no_args_is_help=True)

_BANK_HELP = "RUN, RUN/STAGE, an environment (for its seed bank), or the path of a bank in any format."
BankName = Annotated[str, typer.Argument(metavar="BANK", help=_BANK_HELP)]
EnvOption = Annotated[str | None, typer.Option("--env", help="Only this environment's skills.")]


@skills_app.command("list")
def list_skills(
    bank: BankName,
    env: EnvOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the bank in Ratchet's format.")] = False,
) -> None:
    """Show each skill with its state, contribution and use."""
    from ratchet.cli.skills import list_skills

    list_skills(bank, env, as_json)


@skills_app.command()
def explain(bank: BankName, skill: Annotated[str, typer.Argument(help="A skill's id.")]) -> None:
    """Show where a skill came from, and every decision about it with its reason."""
    from ratchet.cli.skills import explain

    explain(bank, skill)


@skills_app.command()
def diff(
    before: Annotated[str, typer.Argument(help=_BANK_HELP)],
    after: Annotated[str, typer.Argument(help="Likewise.")],
    env: EnvOption = None,
) -> None:
    """Show what was added, removed, retired, revived or reworded between two banks."""
    from ratchet.cli.skills import diff

    diff(before, after, env)


@skills_app.command("import")
def import_bank(
    env: Annotated[str, typer.Argument(help="An environment, such as alfworld.")],
    bank: BankName,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite an earlier import.")] = False,
) -> None:
    """Make a bank the one that an environment starts from in this workspace."""
    from ratchet.cli.skills import import_bank

    import_bank(env, bank, replace)


@skills_app.command()
def export(
    bank: BankName,
    destination: Annotated[Path, typer.Argument(help="A new .json file, or a new folder for SKILL.md folders.")],
    env: EnvOption = None,
    retired: Annotated[bool, typer.Option("--retired", help="Give retired skills folders too.")] = False,
) -> None:
    """Write a bank whole as JSON, or its active skills as SKILL.md folders."""
    from ratchet.cli.skills import export

    export(bank, destination, env, retired)
