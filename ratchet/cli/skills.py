"""What the `ratchet skills` commands do."""

from pathlib import Path

from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

from ratchet.cli.terminal import plain_console
from ratchet.common.errors import RatchetError, suggestion
from ratchet.common.text import for_terminal
from ratchet.config.workspace import Workspace
from ratchet.envs.registry import environment_class
from ratchet.results.skill_banks import find_bank
from ratchet.skills.agent_skills import write_folders
from ratchet.skills.bank import Bank
from ratchet.skills.describing import differences, explanation, printable, standing
from ratchet.skills.evidence import counted, points
from ratchet.skills.formats import UNKNOWN_ENV, read_bank
from ratchet.skills.seeding import starting_skills
from ratchet.storage.files import write_json
from ratchet.tasks.tracking.versioning import record_raw_data


def _bank(name: str, env: str | None = None) -> Bank:
    bank = read_bank(find_bank(name, Workspace.around(Path())), env or UNKNOWN_ENV)
    if env is None:
        return bank
    if not bank.of(env):
        raise RatchetError(f"{name} has no skills for {env}.{suggestion(env, (skill.env for skill in bank.skills))}")
    return Bank(retrieval={key: value for key, value in bank.retrieval.items() if key == env}, skills=bank.of(env))


def list_skills(name: str, env: str | None, as_json: bool) -> None:
    bank = _bank(name, env)
    if as_json:
        print(for_terminal(bank.model_dump_json(indent=1)))
        return
    numbers = (Column(title, justify="right") for title in ("points", "shown"))
    table = Table(Column("id", overflow="fold"), Column("type", overflow="fold"), "state", *numbers, box=SIMPLE_HEAD)
    for skill in bank.skills:
        worth = "" if skill.contribution is None else points(skill.contribution)
        cells = (skill.id, skill.type, standing(skill), worth, str(skill.exposure))
        table.add_row(*(Text(printable(cell)) for cell in cells), style="" if skill.active else "dim")
    console = plain_console()
    if not console.is_terminal:
        # An id that is folded over two lines cannot be found or copied.
        console.width = 240
    console.print(table)
    console.print(f"{counted(len(bank.skills), 'skill')}, {sum(skill.active for skill in bank.skills)} active.")


def explain(name: str, skill_id: str) -> None:
    skills = _bank(name).skills
    if not (found := [skill for skill in skills if skill.id == skill_id]):
        raise RatchetError(f"{name} has no skill {skill_id!r}.{suggestion(skill_id, (skill.id for skill in skills))}")
    print("\n".join(printable(line) for skill in found for line in explanation(skill)))


def diff(before: str, after: str, env: str | None) -> None:
    print("\n".join(map(printable, differences(_bank(before, env), _bank(after, env)))) or "The banks do not differ.")


def import_bank(env: str, name: str, replace: bool) -> None:
    workspace = Workspace.find()
    environment_class(env)
    skills, destination = starting_skills(find_bank(name, workspace), env), workspace.imported_bank(env)
    if not skills:
        raise RatchetError(f"{name} holds no skills. To start without any, set method.skills.start=empty.")
    if destination.exists() and not replace:
        raise RatchetError(f"{destination} holds an earlier import. Add --replace to overwrite it.")
    write_json(destination, Bank(skills=skills))
    workspace.write_samples(replace=False)
    record_raw_data(workspace)
    print(f"Imported {counted(len(skills), 'skill')}. {env} now starts from {destination}.")


def export(name: str, destination: Path, env: str | None, retired: bool) -> None:
    bank = _bank(name, env)
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise RatchetError(f"{destination} exists already. Name a new file or folder.")
    if destination.suffix.lower() == ".json":
        skills = bank.skills
        write_json(destination, bank)
    else:
        if not (skills := [skill for skill in bank.skills if skill.active or retired]):
            raise RatchetError(f"{name} has no active skills.{' --retired takes the others.' if bank.skills else ''}")
        write_folders(skills, destination)
    print(f"Wrote {counted(len(skills), 'skill')} to {destination}.")
