"""The default run of this tree against that of an earlier commit, in turn, each in a new workspace.

python -m benchmarks.default_run [--commit b71333d] [--rounds 3] [--set KEY=VALUE]...

Both sides use this environment's libraries. A round takes about a quarter of an hour on two cores.
"""

import argparse
import compileall
import json
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median

import psutil

from benchmarks.timed_runs import variables_without_services
from ratchet.common.process_group import ProcessGroup
from ratchet.storage.files import read_json

REPOSITORY = Path(__file__).parents[1]
SOURCE_FOLDERS = ("ratchet", "flows", "tasks", "models")


def check_out(commit: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def resident_bytes(process: psutil.Process) -> int:
    """Pages that several processes share count for each, so the sum errs on the high side."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
    return total


def default_run(tree: Path, settings: Sequence[str]) -> dict[str, float]:
    """Run a tree's own `ratchet run`, with its own params.yaml."""
    for name in SOURCE_FOLDERS:
        compileall.compile_dir(tree / name, quiet=2)
    entry_point = tomllib.loads((tree / "pyproject.toml").read_text())["project"]["scripts"]["ratchet"]
    program = f"import pkgutil; pkgutil.resolve_name({entry_point!r})()"
    command = [sys.executable, "-P", "-c", program, "run", *(f"--set={setting}" for setting in settings)]
    with tempfile.TemporaryDirectory() as root:
        shutil.copy(tree / "params.yaml", root)
        variables, started, peak = variables_without_services() | {"PYTHONPATH": str(tree)}, time.perf_counter(), 0
        run = ProcessGroup(command, cwd=root, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        try:
            while run.process.poll() is None:
                peak = max(peak, resident_bytes(psutil.Process(run.process.pid)))
                time.sleep(0.5)
            seconds = time.perf_counter() - started
        finally:
            run.kill()
        if run.process.returncode:
            raise subprocess.CalledProcessError(run.process.returncode, command)
        [metrics] = Path(root).glob("runs/*/metrics.json")
        return {"seconds": round(seconds, 1), "peak_gigabytes": round(peak / 1e9, 2), "acc": read_json(metrics)["acc"]}


def summary(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {
        "median_seconds": median(run["seconds"] for run in runs),
        "peak_gigabytes": max(run["peak_gigabytes"] for run in runs),
        "median_acc": median(run["acc"] for run in runs),
        "mean_acc": fmean(run["acc"] for run in runs),
    }


def compare(commit: str, rounds: int, settings: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as earlier:
        check_out(commit, Path(earlier))
        trees = {commit: Path(earlier), "this tree": REPOSITORY}
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in trees}
        for seed in range(rounds):
            # The sides take turns to go first, so that a machine that slowly drifts favours neither.
            for name in reversed(trees) if seed % 2 else trees:
                runs[name].append(run := default_run(trees[name], [*settings, f"seed={seed}"]))
                print(json.dumps({"code": name, "seed": seed} | run), flush=True)
    sides = {name: summary(own) for name, own in runs.items()}
    before, now = (side["median_seconds"] for side in sides.values())
    print(json.dumps({"ratio": round(before / now, 2), **sides}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="b71333d")
    parser.add_argument("--rounds", type=int, default=3, help="Number of runs of each side, with seeds from 0.")
    parser.add_argument("--set", action="append", default=[], help="A setting for both sides.")
    given = parser.parse_args()
    compare(given.commit, given.rounds, given.set)
