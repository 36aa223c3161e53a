"""`ratchet gaussian`."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from ratchet.common.errors import RatchetError
from ratchet.results.gaussian import METHODS, STEPS, run

_PANELS = (("−KL to the old target", -1), ("−KL to the new target", -1), ("share of groups that all fail", 1))


def gaussian(
    picture: Annotated[Path, typer.Argument(metavar="[FILE]", help="A .png, .svg or .pdf.")] = Path("gaussian.png"),
    seeds: Annotated[int, typer.Option(min=1)] = 10,
) -> None:
    if picture.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise RatchetError(f"{picture} should end in .png, .svg or .pdf.")
    figure = Figure((13, 4), layout="constrained")
    panels = [
        figure.add_subplot(1, 3, place, title=title, xlabel="step") for place, (title, _) in enumerate(_PANELS, 1)
    ]
    print(f"After {STEPS} steps, the mean of {seeds} seeds:\n{'':<8}{'KL to old':>12}{'KL to new':>12}{'all fail':>12}")
    for method in METHODS:
        curves = np.mean([astuple(run(method, seed)) for seed in range(seeds)], axis=0)
        for axes, curve, (_, sign) in zip(panels, curves, _PANELS, strict=True):
            axes.plot(sign * curve, label=method, alpha=0.8)
        print(f"{method:<8}", *(f"{value:>11.2f}" for value in curves[:, -1]))
    panels[0].legend()
    figure.savefig(picture)
    print(f"Plot: {picture}")
