"""`ratchet gpu-check`."""

import json
import tempfile
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ratchet.bench.gpu.check import Part, run_parts
from ratchet.bench.gpu.curve import check_curve
from ratchet.bench.gpu.memory import check_memory
from ratchet.bench.gpu.paths import check_paths
from ratchet.bench.gpu.resume import check_resume
from ratchet.bench.gpu.step import time_step
from ratchet.bench.gpu.subject import Subject
from ratchet.bench.gpu.throughput import check_throughput
from ratchet.common.errors import RatchetError
from ratchet.config.model import POCKET, ModelSettings
from ratchet.config.validation import validate
from ratchet.envs.alfworld.sample import write_sample
from ratchet.envs.data import DataFolder
from ratchet.models.devices import pick_device
from ratchet.storage.store import Store


class PartName(StrEnum):
    PATHS = "paths"
    MEMORY = "memory"
    THROUGHPUT = "throughput"
    RESUME = "resume"
    CURVE = "curve"
    STEP = "step"


def gpu_check(
    only: Annotated[list[PartName], typer.Option(help="Run this part. By default all run but `step`.")] = [],
    device: Annotated[str, typer.Option(help="The device to check, such as cuda:1.")] = "auto",
    full: Annotated[bool, typer.Option("--full", help="Train all the weights, in place of LoRA.")] = False,
    model: Annotated[str, typer.Option(help="The curve's model. By default it is a pocket model of 9 M.")] = POCKET,
    steps: Annotated[int, typer.Option(min=1, help="The number of steps in the curve.")] = 30,
    games: Annotated[Path | None, typer.Option(metavar="DIR", help="ALFWorld games, in place of the sample.")] = None,
    toy: Annotated[bool, typer.Option("--toy", help="Run at a size that a CPU takes in seconds.")] = False,
) -> None:
    picked = pick_device(validate(ModelSettings, {"device": device}, "model").device)
    if picked.type == "cpu" and not toy and only != [PartName.CURVE]:
        raise RatchetError("At this size the check needs a GPU, and none is in use. Try --toy, or --only curve.")
    with tempfile.TemporaryDirectory(prefix="ratchet-gpu-check-") as folder:
        scratch = Path(folder)
        if games is None:
            write_sample(games := scratch / "games")
        subject = Subject(DataFolder(games, "sample", Store(scratch / "store")), scratch, device, full, toy)
        parts: dict[str, Part] = {
            PartName.PATHS: partial(check_paths, subject),
            PartName.MEMORY: partial(check_memory, subject),
            PartName.THROUGHPUT: partial(check_throughput, subject),
            PartName.RESUME: partial(check_resume, subject),
            PartName.CURVE: partial(check_curve, subject, model, steps),
            PartName.STEP: partial(time_step, subject),
        }
        chosen = only or [name for name in PartName if name != PartName.STEP]
        for record in run_parts({name: parts[name] for name in chosen}, picked):
            print(json.dumps(record), flush=True)
    if not record["passed"]:
        raise typer.Exit(1)
