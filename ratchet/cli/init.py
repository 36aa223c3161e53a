"""`ratchet init`."""

from pathlib import Path
from typing import Annotated

import typer

from ratchet.tasks.new_workspace import create_workspace


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    print(f"The workspace {create_workspace(folder).root} is ready. Try `ratchet run --profile smoke` in it.")
