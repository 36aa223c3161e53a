"""`ratchet compare`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from ratchet.cli.terminal import plain_console
from ratchet.common.errors import RatchetError, suggestion
from ratchet.config.operations import DETECT_POINTS
from ratchet.config.workspace import Workspace
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import Comparison, compare
from ratchet.results.comparison_formats import FORMATS, tables
from ratchet.storage.files import write_text

TERMINAL = "terminal"
DETECT_HELP = "Say how many seeds a difference of this many percentage points needs."


def compare_runs(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="A run, a study, STUDY/METHOD, DVC's outputs, or seeds as NAME=RUN,RUN."),
    ],
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the first.")] = None,
    printed: Annotated[str, typer.Option("--format", help=f"{TERMINAL}, {', '.join(FORMATS)}.")] = TERMINAL,
    files: Annotated[
        list[Path],
        typer.Option("--output", metavar="FILE", help="Also write a .html, .md, .csv, .json or .tex. May be repeated."),
    ] = [],
    detect: Annotated[float, typer.Option(metavar="POINTS", help=DETECT_HELP)] = DETECT_POINTS,
) -> None:
    if not 0 < detect <= 100:
        raise RatchetError(f"--detect is in percentage points, above 0 and at most 100. It cannot be {detect:g}.")
    if printed not in (known := [TERMINAL, *FORMATS]):
        raise RatchetError(f"There is no format {printed!r}.{suggestion(printed, known)} Use {', '.join(known)}.")
    writers = dict(FORMATS.values())
    for file in files:
        if file.suffix.lower() not in writers:
            raise RatchetError(f"--output {file}: the name must end in one of {', '.join(writers)}.")
    workspace = Workspace.around(Path())
    arms = find_arms(runs, workspace.root if workspace else None)
    if baseline is not None and baseline not in (titles := [arm.name for arm in arms]):
        raise RatchetError(f"--baseline must be one of {', '.join(titles)}.{suggestion(baseline, titles)}")
    comparison = compare(sorted(arms, key=lambda arm: arm.name != baseline), detect)
    for file in files:
        write_text(file, writers[file.suffix.lower()](comparison))
    if printed == TERMINAL:
        show_comparison(console := plain_console(), comparison)
        for file in files:
            console.print(f"Written: {file}", soft_wrap=True)
    else:
        print(FORMATS[printed][1](comparison), end="")


def show_comparison(console: Console, comparison: Comparison) -> None:
    for table in tables(comparison):
        shown = Table(box=SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for title, side in zip(table.header, table.alignment, strict=True):
            shown.add_column(title, justify="left" if side == "l" else "right", overflow="fold")
        for row in table.rows:
            shown.add_row(*row)
        console.print(table.title, soft_wrap=True, style="bold")
        # A name or an interval that is broken over lines cannot be read, and a log has no edge.
        if not console.is_terminal:
            console.width = 1000
        console.print(shown)
    for note in comparison.notes:
        console.print(note, soft_wrap=True)
