"""What Prefect and MLflow add to a first start and to training, and how soon `ratchet --help` answers.

python -m benchmarks.overheads [--steps 15] [--rounds 2]
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

from benchmarks.timed_runs import TimedRun, sample_data, timed_run


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("ratchet"), "--help"], capture_output=True, check=True)
    return time.perf_counter() - started


def show(plain: Sequence[TimedRun], tracked: Sequence[TimedRun]) -> None:
    def added(measure: str) -> float:
        return fmean(getattr(run, measure) for run in tracked) - fmean(getattr(run, measure) for run in plain)

    training = fmean(run.training_seconds for run in plain)
    print(f"First start: {added('seconds') - added('training_seconds'):+.1f} s outside training (target: under 35 s)")
    print(f"Training: {added('training_seconds') / training:+.1%} (target: under 3%)")
    between = added("training_seconds") - added("seconds_in_steps")
    print(f"  of which between steps, where metrics are logged: {between / training:+.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    print(f"ratchet --help: {median(help_seconds() for _ in range(9)):.2f} s (target: within 0.5 s)", flush=True)
    runs: dict[bool, list[TimedRun]] = {False: [], True: []}
    with sample_data() as samples:
        for number in range(2 * given.rounds):
            # Plain, tracked, tracked, plain: a machine that slowly drifts favours neither.
            tracked = number % 4 in (1, 2)
            runs[tracked].append(run := timed_run(samples, [f"train.steps={given.steps}"], tracked))
            kind = "tracked" if tracked else "plain"
            print(f"{kind}: {run.seconds:.1f} s, of which training {run.training_seconds:.2f} s", flush=True)
    show(runs[False], runs[True])
