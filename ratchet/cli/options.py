"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="An environment, such as alfworld.")]
DataOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Use this data in place of the workspace's.")]
Profile = Annotated[str, typer.Option(help="A built-in profile, one in profiles/, or a YAML file.")]
EnvProfile = Annotated[str | None, typer.Option(help="A profile that has the environment's settings.")]
Name = Annotated[str | None, typer.Option(help="The folder under runs/. The same name again resumes.")]
Assignments = Annotated[
    list[str], typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
