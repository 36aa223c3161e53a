"""Sampling on an idle CPU and beside other programs, with Ratchet's spin count for torch's threads and with OpenMP's.

python -m benchmarks.busy_cores [--model NAME] [--rounds 3]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from ratchet.common.process_setup import take_over_process

_OPENMP_SPINS = "300000"
_REPLIES, _TOKENS = 8, 24


@contextmanager
def busy_programs(count: int) -> Iterator[None]:
    with ExitStack() as started:
        for _ in range(count):
            program = started.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            started.callback(program.kill)
        yield


def _sampling_seconds(name: str, spins: str | None, rounds: int) -> dict[int, float]:
    """Return the median time by the number of busy programs. OpenMP reads its count once, as torch is imported."""
    os.environ.pop("GOMP_SPINCOUNT", None)
    if spins:
        os.environ["GOMP_SPINCOUNT"] = spins
    take_over_process()
    from ratchet.config.loading import resolve
    from ratchet.config.workspace import Workspace
    from ratchet.tasks.runtime.runtime import Runtime
    from ratchet.training.base_samples import generate_base_samples

    with tempfile.TemporaryDirectory() as root:
        config = resolve({"model": {"name": name, "device": "cpu"}, "stages": [{"env": "alfworld"}]}, Path(root))
        with Runtime(Workspace(Path(root)), config) as runtime, runtime.engines.frozen(name) as model:

            def once() -> float:
                started = time.perf_counter()
                generate_base_samples(model, [None] * _REPLIES, _TOKENS, "measure", lambda _: None)
                return time.perf_counter() - started

            once()
            seconds = {}
            for programs in (0, os.cpu_count() or 1):
                with busy_programs(programs):
                    seconds[programs] = median(once() for _ in range(rounds))
            return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process:
        ours, theirs = (
            fresh_process.submit(_sampling_seconds, given.model, spins, given.rounds).result()
            for spins in (None, _OPENMP_SPINS)
        )
    for programs, seconds in ours.items():
        print(f"Beside {programs} busy programs: {seconds:.1f} s, and {theirs[programs]:.1f} s with OpenMP's count")
