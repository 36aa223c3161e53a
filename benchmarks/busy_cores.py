"""Training on an idle CPU and beside other programs, with Ratchet's spin count for torch's threads and with OpenMP's.

python -m benchmarks.busy_cores [--steps 8] [--rounds 3]
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchmarks.timed_runs import sample_data, timed_run

_OPENMP_SPINS = "300000"


@contextmanager
def busy_programs(count: int) -> Iterator[None]:
    with ExitStack() as started:
        for _ in range(count):
            program = started.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            started.callback(program.kill)
        yield


def training_seconds(samples: Path, steps: int, spins: str | None) -> float:
    os.environ.pop("GOMP_SPINCOUNT", None)
    if spins:
        os.environ["GOMP_SPINCOUNT"] = spins
    return timed_run(samples, [f"train.steps={steps}"], tracked=False).training_seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with sample_data() as data:
        for programs in (0, os.cpu_count() or 1):
            with busy_programs(programs):
                pairs = [
                    [training_seconds(data, given.steps, spins) for spins in (None, _OPENMP_SPINS)]
                    for _ in range(given.rounds)
                ]
            ours, theirs = map(median, zip(*pairs, strict=True))
            print(f"Beside {programs} busy programs: {ours:.1f} s, and {theirs:.1f} s with OpenMP's count", flush=True)
