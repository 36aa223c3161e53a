"""Kills `ratchet run` with SIGKILL at seeded random points, and compares each resumed run with an unbroken one.

python benchmarks/kill_points.py [--kills 20] [--seed 0]

A point is a file that the unbroken run made, drawn at random, and a random share of the time until its next one. So the
points spread over all that a run does, on a machine of any speed. It exits 1 if anything differs.
"""

import argparse
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ratchet.storage.files import content_digest, read_json, read_text

RATCHET = [sys.executable, "-P", "-c", "from ratchet.cli.main import main; main()"]
PARAMS = """
model: {pocket: {width: 32, episodes: {alfworld: 48, webshop: 48, scienceworld: 0}}}
train: {steps: 6, tasks: 3, group_size: 3, checkpoint_every: 2, validate_every: 3, memory_rows: 16, drift_rows: 4}
method:
  backbone: {kind: dapo, rounds: 2, kl: 0.01}
  supervision: {kind: tsrl, anneal_steps: 5}
  credit: {kind: triage}
  skills: {kind: slim, audit: {every: 3, tasks: 3, pairs: 2}, busiest: 1, expansion: {min_failures: 1}}
  retention: {kind: guard, threshold: 0}
envs:
  alfworld: {train_tasks: 24, evaluation_tasks: 3, max_turns: 12}
  webshop: {train_tasks: 24, evaluation_tasks: 3, max_turns: 5}
stages: [{env: webshop}, {env: alfworld}]
"""
_MARKS = (
    *(".ratchet/prefect/*.db", ".ratchet/*mlflow.db*", ".ratchet/store/[!.]*", ".ratchet/resume/stage-*/step-*"),
    *("runs/n/*.json", "runs/n/*/episodes.jsonl", "data/published/*/*.dvc"),
)


@dataclass(frozen=True)
class Mark:
    path: str
    seconds: float
    """The time until the next mark appeared in the unbroken run."""


def marks_in(root: Path) -> set[str]:
    found: set[str] = set()
    for pattern in _MARKS:
        with suppress(FileNotFoundError):
            found |= {path.relative_to(root).as_posix() for path in root.glob(pattern) if path.suffix != ".db-journal"}
    return found


@contextmanager
def started(root: Path) -> Iterator[subprocess.Popen[bytes]]:
    log = root.with_suffix(".log")
    with (
        log.open("a") as output,
        subprocess.Popen([*RATCHET, "run", "--name", "n"], cwd=root, stdout=output, stderr=output) as process,
    ):
        yield process
    if process.returncode > 0:
        raise RuntimeError(f"The run failed:\n{read_text(log)}")


def run_unbroken(root: Path) -> list[Mark]:
    seen: dict[str, float] = {}
    with started(root) as process:
        while process.poll() is None:
            seen |= dict.fromkeys(sorted(marks_in(root) - seen.keys()), time.monotonic())
            time.sleep(0.05)
    ends = [*seen.values(), time.monotonic()][1:]
    return [Mark(path, end - start) for (path, start), end in zip(seen.items(), ends, strict=True)]


def kill_at(root: Path, marks: Sequence[Mark], number: int, share: float) -> list[str] | None:
    """Only the main process is killed. Returns the children that outlived it, or None if it ended first."""
    later = {mark.path for mark in marks[number + 1 :]} - marks_in(root)
    with started(root) as process:
        while process.poll() is None and not marks_in(root) & {marks[number].path, *later}:
            time.sleep(0.03)
        deadline = time.monotonic() + share * marks[number].seconds
        while process.poll() is None and time.monotonic() < deadline and not marks_in(root) & later:
            time.sleep(0.03)
        if process.poll() is not None:
            return None
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    deadline = time.monotonic() + 60
    while (left := [child for child in children if _is_alive(child)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    commands = [" ".join(child.cmdline()) for child in left]
    for child in left:
        child.kill()
    return commands


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def outcome(root: Path) -> dict[str, object]:
    """Collect all that a resumed run must share with the unbroken one. Only the timings may differ."""
    run = root / "runs" / "n"
    found: dict[str, object] = {"metrics.json": read_json(run / "metrics.json")}
    for pattern in ("*/model", "*/skills.json", "*/lifecycle.jsonl", "*/memory.json", "*/*episodes.jsonl"):
        found |= {path.relative_to(run).as_posix(): content_digest(path) for path in run.glob(pattern)}
    for path in run.glob("*/history.jsonl"):
        steps = map(json.loads, read_text(path).splitlines())
        found[f"{path.parent.name}/history.jsonl"] = [
            {name: value for name, value in step.items() if not name.startswith("speed/")} for step in steps
        ]
    queries = {
        "runs": "SELECT name, status FROM runs",
        "metrics": "SELECT name, key, step, iif(key LIKE 'speed/%', 0, value) FROM metrics JOIN runs USING (run_uuid)",
        "registry": "SELECT version, description FROM model_versions",
    }
    with closing(sqlite3.connect(root / ".ratchet" / "mlflow.db")) as database:
        return found | {f"MLflow's {name}": sorted(database.execute(query)) for name, query in queries.items()}


def trials(folder: Path, kills: int, seed: int, report: bool = False) -> list[str]:
    """Returns what went wrong. The first run, and every third from it, is killed twice."""
    fresh, draw, problems = folder / "fresh", random.Random(seed), []
    subprocess.run([*RATCHET, "init", fresh], check=True, capture_output=True)
    (fresh / "params.yaml").write_text(PARAMS)
    marks = run_unbroken(unbroken := shutil.copytree(fresh, folder / "unbroken"))
    expected, done, runs = outcome(unbroken), 0, 0
    while done < kills:
        root = shutil.copytree(fresh, folder / f"killed-{runs}")
        points = sorted(
            (draw.randrange(len(marks)), draw.random()) for _ in range(min(1 + (runs % 3 == 0), kills - done))
        )
        hit, wrong = [], []
        for number, share in points:
            if (left := kill_at(root, marks, number, share)) is not None:
                hit.append(f"{share * marks[number].seconds:.2f} s after {marks[number].path}")
                wrong += [f"left behind: {command}" for command in left]
        with started(root):
            pass
        found = outcome(root)
        wrong += [f"differs: {name}" for name in expected | found if expected.get(name) != found.get(name)]
        done, runs = done + len(hit), runs + 1
        line = f"{root.name}, killed {' and '.join(hit) or 'too late'}: {'; '.join(wrong) or 'identical'}"
        problems += [line] * bool(wrong)
        if report:
            print(line, flush=True)
    if report:
        print(f"{done} kills in {runs} runs, of which {len(problems)} went wrong.")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="kill-points-"))
    if trials(folder, arguments.kills, arguments.seed, report=True):
        sys.exit(f"The workspaces are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
