"""`ratchet bench`."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ratchet.bench.catalogue import BENCHMARKS, SpeedBenchmark, benchmark_named
from ratchet.bench.timing import Timing
from ratchet.bench.workload import SMOKE, Size, Workload
from ratchet.cli.play import opened_environment
from ratchet.common.errors import EnvironmentFaultError, RatchetError


def bench(
    names: Annotated[list[str], typer.Argument(metavar="[NAME]...", help="By default, all.")] = [],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="ALFWorld games, in place of the workspace's.")
    ] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="At a size that shows only that each one runs.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as one object.")] = False,
) -> None:
    chosen = [benchmark_named(name) for name in dict.fromkeys(names)] or BENCHMARKS
    measured, skipped = [], []
    with ExitStack() as stack:
        games = stack.enter_context(opened_environment("alfworld", data)).data
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="ratchet-bench-"))
        workload = Workload(games, Path(scratch), SMOKE if smoke else Size())
        for benchmark in chosen:
            try:
                benchmark.check_installed()
                print(f"Measuring {benchmark.name}.", file=sys.stderr)
                with redirect_stdout(sys.stderr):
                    timing = benchmark.measure(workload)
            except (RatchetError, EnvironmentFaultError) as error:
                print(f"{benchmark.name} is not measured. {error}", file=sys.stderr)
                skipped.append({"name": benchmark.name, "reason": str(error)})
                continue
            described = {"name": benchmark.name, "baseline": benchmark.baseline, "target": benchmark.target}
            measured.append({**described, **timing.as_json()})
            if not as_json:
                print(_in_words(benchmark, timing), flush=True)
    if not measured:
        raise RatchetError("No benchmark could be measured.")
    if as_json:
        print(json.dumps({"version": 1, "benchmarks": measured, "skipped": skipped, "cores": os.cpu_count()}))


def _in_words(benchmark: SpeedBenchmark, timing: Timing) -> str:
    return (
        f"{benchmark.name}: {timing.speedup:.1f}× (target {benchmark.target:g}×). {timing.ours.seconds:.3g} s, against "
        f"{timing.theirs.seconds:.3g} s for {benchmark.baseline}.\n  Measured on {timing.data} data: {timing.measured}."
    )
