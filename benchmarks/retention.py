"""The same chain with no protection, with the guard and with its replay control, over several seeds.

In a workspace: python PATH/TO/retention.py [--seeds 0 1 2] [--arms none guard replay] [--guard JSON] [key=value]...
Results are stored as a run's are, so seeds can be shared out between processes and then summed up by one more call.
"""

# ruff: noqa: E402
import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import stats

from ratchet.common.process_setup import take_over_process

# The libraries read these switches as they are imported.
take_over_process()

from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.config.workspace import Workspace
from ratchet.results.history import read_history
from ratchet.results.retention import retention_metrics
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime


@dataclass(frozen=True)
class Measured:
    forgetting: float
    acc: float
    own: list[float]
    """Each stage's success on its own environment, when it ends."""
    seconds: float
    """Of training, in the stages after the first."""
    rehearsed: float


def measure(workspace: Workspace, settings: Sequence[str], seed: int, retention: dict) -> Measured:
    count = len(load_config(workspace.root, DEFAULT_PROFILE, settings).stages)
    # The first stage has nothing to protect, so all arms share it.
    guarded = [f"stages.{number}.method.retention={json.dumps(retention)}" for number in range(1, count)]
    changes = [*settings, f"seed={seed}", "method.retention.kind=none", *guarded]
    with Runtime(workspace, config := load_config(workspace.root, DEFAULT_PROFILE, changes)) as runtime:
        graph, results, success = Graph(config), Results(runtime, Runner(workspace)), np.zeros((count + 1, count))
        for row in range(1, count + 1):
            for column, env in enumerate(config.columns[:row]):
                success[row, column] = 100 * graph.evaluation(row, env).read(results).success
        steps = [step for stage in graph.stages[1:] for step in read_history(results.folder(stage))]
    metrics = retention_metrics(success.tolist(), config.trained_columns)
    rehearsed = sum(value for step in steps for name, value in step.items() if "rehearsed_tokens" in name)
    seconds = sum(step["speed/seconds"] for step in steps)
    rows = [success[row, :row].round(1).tolist() for row in range(1, count + 1)]
    print(f"seed {seed} {retention}: {rows}, {seconds:.0f} s, {rehearsed:.0f} tokens rehearsed", flush=True)
    return Measured(metrics["forgetting"], metrics["acc"], success[1:].diagonal().tolist(), seconds, rehearsed)


def with_interval(values: Sequence[float]) -> str:
    """Student's 95% interval over seeds."""
    if len(values) < 2:
        return f"{values[0]:.1f}"
    return f"{fmean(values):.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def show(arm: str, runs: Sequence[Measured], unguarded: Sequence[Measured]) -> None:
    pairs = list(zip(runs, unguarded, strict=True))
    own = (with_interval([one.own[n] - other.own[n] for one, other in pairs]) for n in range(1, len(runs[0].own)))
    print(
        f"{arm}: forgetting {with_interval([one.forgetting for one in runs])}; "
        f"ACC {with_interval([one.acc for one in runs])}; own success less the first arm's {', '.join(own)}; "
        f"more time, % {with_interval([100 * (one.seconds / other.seconds - 1) for one, other in pairs])}; "
        f"tokens rehearsed {fmean(one.rehearsed for one in runs):.0f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--arms", nargs="+", default=["none", "guard", "replay"])
    parser.add_argument("--guard", type=json.loads, default={}, help="Settings for the guard and for replay.")
    given, here = parser.parse_args(), Workspace.find(Path())
    arms = {arm: {"kind": arm} | ({} if arm == "none" else given.guard) for arm in given.arms}
    by_seed = [{arm: measure(here, given.settings, seed, one) for arm, one in arms.items()} for seed in given.seeds]
    for arm in arms:
        show(arm, [runs[arm] for runs in by_seed], [runs[given.arms[0]] for runs in by_seed])
