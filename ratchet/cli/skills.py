"""`ratchet skills`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

from ratchet.cli.options import EnvName, EnvProfile
from ratchet.cli.terminal import plain_console
from ratchet.common.errors import RatchetError, suggestion
from ratchet.common.text import for_terminal
from ratchet.config.loading import env_settings
from ratchet.config.workspace import Workspace
from ratchet.results.lookup import find_bank
from ratchet.skills.agent_skills import write_folders
from ratchet.skills.bank import Bank
from ratchet.skills.describing import differences, explanation, printable, standing
from ratchet.skills.evidence import counted, points
from ratchet.skills.formats import UNKNOWN_ENV, read_bank
from ratchet.skills.seeding import starting_skills
from ratchet.storage.files import write_json
from ratchet.tasks.tracking.versioning import record_raw_data

_BANK_HELP = "RUN, RUN/STAGE, an environment (for its seed bank), or the path of a bank in any format."
BankName = Annotated[str, typer.Argument(metavar="BANK", help=_BANK_HELP)]
EnvOption = Annotated[str | None, typer.Option("--env", help="Only this environment's skills.")]


def _bank(name: str, env: str | None = None) -> Bank:
    bank = read_bank(find_bank(name, Workspace.around(Path())), env or UNKNOWN_ENV)
    if env is None:
        return bank
    if not bank.of(env):
        raise RatchetError(f"{name} has no skills for {env}.{suggestion(env, (skill.env for skill in bank.skills))}")
    return Bank(retrieval={key: value for key, value in bank.retrieval.items() if key == env}, skills=bank.of(env))


def list_skills(
    bank: BankName,
    env: EnvOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the bank in Ratchet's format.")] = False,
) -> None:
    found = _bank(bank, env)
    if as_json:
        print(for_terminal(found.model_dump_json(indent=1)))
        return
    numbers = (Column(title, justify="right") for title in ("points", "shown"))
    table = Table(Column("id", overflow="fold"), Column("type", overflow="fold"), "state", *numbers, box=SIMPLE_HEAD)
    for skill in found.skills:
        worth = "" if skill.contribution is None else points(skill.contribution)
        cells = (skill.id, skill.type, standing(skill), worth, str(skill.exposure))
        table.add_row(*(Text(printable(cell)) for cell in cells), style="" if skill.active else "dim")
    console = plain_console()
    if not console.is_terminal:
        # An id that is folded over two lines cannot be found or copied.
        console.width = 240
    console.print(table)
    console.print(f"{counted(len(found.skills), 'skill')}, {sum(skill.active for skill in found.skills)} active.")


def explain(bank: BankName, skill: Annotated[str, typer.Argument(help="A skill's id.")]) -> None:
    skills = _bank(bank).skills
    if not (found := [one for one in skills if one.id == skill]):
        raise RatchetError(f"{bank} has no skill {skill!r}.{suggestion(skill, (one.id for one in skills))}")
    print("\n".join(printable(line) for one in found for line in explanation(one)))


def diff(
    before: Annotated[str, typer.Argument(help=_BANK_HELP)],
    after: Annotated[str, typer.Argument(help=_BANK_HELP)],
    env: EnvOption = None,
) -> None:
    print("\n".join(map(printable, differences(_bank(before, env), _bank(after, env)))) or "The banks do not differ.")


def import_bank(
    env: EnvName,
    bank: BankName,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite an earlier import.")] = False,
    profile: EnvProfile = None,
) -> None:
    workspace = Workspace.find()
    env_settings(workspace.root, env, profile=profile)
    skills, destination = starting_skills(find_bank(bank, workspace), env), workspace.imported_bank(env)
    if not skills:
        raise RatchetError(f"{bank} holds no skills. To start without any, set method.skills.start=empty.")
    if destination.exists() and not replace:
        raise RatchetError(f"{destination} holds an earlier import. Add --replace to overwrite it.")
    write_json(destination, Bank(skills=skills))
    workspace.write_samples(replace=False)
    record_raw_data(workspace)
    print(f"Imported {counted(len(skills), 'skill')}. {env} now starts from {destination}.")


def export(
    bank: BankName,
    destination: Annotated[Path, typer.Argument(help="A new .json file, or a new folder for SKILL.md folders.")],
    env: EnvOption = None,
    retired: Annotated[bool, typer.Option("--retired", help="Give retired skills folders too.")] = False,
) -> None:
    found = _bank(bank, env)
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise RatchetError(f"{destination} exists already. Name a new file or folder.")
    if destination.suffix.lower() == ".json":
        skills = found.skills
        write_json(destination, found)
    else:
        if not (skills := [skill for skill in found.skills if skill.active or retired]):
            raise RatchetError(f"{bank} has no active skills.{' --retired takes the others.' if found.skills else ''}")
        write_folders(skills, destination)
    print(f"Wrote {counted(len(skills), 'skill')} to {destination}.")
