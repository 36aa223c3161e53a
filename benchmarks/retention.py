"""The same chain under several kinds of retention, over several seeds, each compared with the first kind.

In a workspace: python PATH/TO/retention.py [key=value]... [--seeds 0 1 2] [--arms none distil '{kind: ewc, weight: 3}']
An arm is a kind or its settings. The arm `multitask` is one stage that mixes all the environments for `--mixed-steps`.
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
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.results.history import read_history
from ratchet.results.retention import retention_metrics
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime

MULTITASK = "multitask"


@dataclass(frozen=True)
class Measured:
    acc: float
    episodes: float
    """Number of episodes that were played in training, over all stages."""
    of_chain: dict[str, float]
    """What only a chain has: forgetting, backward transfer, and the success and the cost of the later stages."""


def changes_for(arm: str, config: Config, mixed_steps: int) -> list[str]:
    if arm == MULTITASK:
        mixed = {"env": config.columns, "name": MULTITASK, "train": {"steps": mixed_steps}}
        return ["method.retention.kind=none", f"stages=[{json.dumps(mixed)}]"]
    retention = arm if arm.startswith("{") else f"{{kind: {arm}}}"
    # The first stage has nothing to protect, so all arms share it.
    later = [f"stages.{number}.method.retention={retention}" for number in range(1, len(config.stages))]
    return ["method.retention.kind=none", *later]


def trained_tokens(step: dict[str, float]) -> float:
    return step["speed/seconds"] * step["speed/trained_tokens_per_second"]


def measure(lender: Runtime, config: Config, label: str) -> Measured:
    with Runtime(lender.workspace, config, lender=lender) as runtime:
        graph, results = Graph(config), Results(runtime, Runner(runtime.workspace))
        success = np.zeros((len(config.stages) + 1, len(config.columns)))
        for row, trained in enumerate(config.trained_columns, start=1):
            # Forgetting is from the best of all rows, so every environment that has been trained is measured.
            for column, env in enumerate(config.columns[: max(trained) + 1]):
                success[row, column] = 100 * graph.evaluation(row, env).read(results).success
        histories = [read_history(results.folder(stage)) for stage in graph.stages]
    episodes = sum(step["episodes"] for history in histories for step in history)
    seconds = [round(sum(step["speed/seconds"] for step in history)) for history in histories]
    tokens = [round(fmean(map(trained_tokens, history))) for history in histories]
    mended = [name for history in histories for name in history[-1] if name.startswith("ratchet/")]
    cost = f"{seconds} s, {tokens} tokens in a step, {episodes:.0f} episodes"
    print(f"{label}: {success[1:].round(1).tolist()}, {cost}", *mended, flush=True)
    if len(histories) == 1:
        return Measured(success[-1].mean(), episodes, {})
    metrics = retention_metrics(success.tolist(), config.trained_columns)
    later = [step for history in histories[1:] for step in history]
    of_chain = {
        "forgetting": metrics["forgetting"],
        "BWT": metrics["bwt"],
        "new-task success": success[1:].diagonal()[1:].mean(),
        "seconds": sum(step["speed/seconds"] for step in later),
        "trained tokens": sum(map(trained_tokens, later)),
    }
    return Measured(metrics["acc"], episodes, of_chain)


def with_interval(values: Sequence[float]) -> str:
    """Student's 95% interval over seeds."""
    if len(values) < 2:
        return f"{values[0]:.1f}"
    return f"{fmean(values):.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def show(arm: str, runs: Sequence[Measured], baseline: Sequence[Measured] | None) -> None:
    print(f"{arm}: {fmean(one.episodes for one in runs):,.0f} episodes")
    ours, theirs = ([{"ACC": one.acc} | one.of_chain for one in side] for side in (runs, baseline or runs))
    for name in ours[0]:
        pairs = [(one[name], other[name]) for one, other in zip(ours, theirs, strict=True) if name in other]
        is_cost = name in ("seconds", "trained tokens")
        gaps = [100 * (one / other - 1) if is_cost else one - other for one, other in pairs]
        against = f" ({with_interval(gaps)}{' %' * is_cost} against the first arm)" if baseline and gaps else ""
        print(f"    {name} {with_interval([one[name] for one in ours])}{against}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--arms", nargs="+", default=["none", "live", "distil", "guard"])
    parser.add_argument("--profile", default=DEFAULT_PROFILE)
    parser.add_argument("--mixed-steps", type=int, default=50)
    given, workspace = parser.parse_args(), Workspace.find(Path())
    chain = load_config(workspace.root, given.profile, given.settings)
    runs: dict[str, list[Measured]] = {arm: [] for arm in given.arms}
    with Runtime(workspace, chain) as lender:
        for seed in given.seeds:
            for arm, own in runs.items():
                changes = [*given.settings, f"seed={seed}", *changes_for(arm, chain, given.mixed_steps)]
                config = load_config(workspace.root, given.profile, changes)
                own.append(measure(lender, config, f"seed {seed} {arm}"))
    for arm, own in runs.items():
        show(arm, own, None if arm == given.arms[0] else runs[given.arms[0]])


if __name__ == "__main__":
    main()
