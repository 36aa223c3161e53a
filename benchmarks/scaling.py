"""A tracked run, and the same with ten times the steps and the tasks.

python -m benchmarks.scaling [--steps 100] [--tasks 200]
Its steps are as small as they can be, so that any cost which grows with the history or the task set stands out.
"""

import argparse
from itertools import pairwise
from statistics import fmean

from benchmarks.timed_runs import TimedRun, sample_data, timed_run


def settings(steps: int, tasks: int) -> list[str]:
    return [
        # At this rate the policy stays as it is, so that late episodes are no shorter than early ones.
        f"train={{steps: {steps}, tasks: 2, group_size: 2, learning_rate: 1.0e-9}}",
        "method.supervision.anneal_steps=1000000",
        f"envs.alfworld={{train_tasks: {tasks}, evaluation_tasks: {max(tasks // 10, 1)}, max_turns: 8}}",
    ]


def show(run: TimedRun, tasks: int) -> None:
    lengths = [end - start for start, end in pairwise([0.0, *run.step_ends])]
    tenth = max(len(lengths) // 10, 1)
    print(
        f"{len(lengths)} steps, {tasks} tasks: {run.seconds:.0f} s, of which training {run.training_seconds:.1f} s; "
        f"a step takes {1000 * fmean(lengths[:tenth]):.0f} ms in the first tenth and "
        f"{1000 * fmean(lengths[-tenth:]):.0f} ms in the last; "
        f"{1 - run.seconds_in_steps / run.training_seconds:.1%} between steps; peak {run.peak_megabytes:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--tasks", type=int, default=200)
    given, runs = parser.parse_args(), []
    with sample_data() as samples:
        for times in (1, 10):
            runs.append(timed_run(samples, settings(times * given.steps, times * given.tasks), tracked=True))
            show(runs[-1], times * given.tasks)
    small, large = runs
    print(
        f"At ten times: training takes {large.training_seconds / small.training_seconds:.1f}×, the whole run "
        f"{large.seconds / small.seconds:.1f}×, and peak memory is {large.peak_megabytes / small.peak_megabytes:.2f}×."
    )
