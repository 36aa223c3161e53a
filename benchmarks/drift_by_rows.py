"""Finds where a protected stage still drifts: on the rows that it rehearses, on other won episodes, or on lost ones.

In a workspace whose first stage is ALFWorld: python PATH/TO/drift_by_rows.py [key=value]... [--arms none guard distil]
It trains the second stage, and prints KL from the first stage's policy, in nats for 1,000 tokens, after some steps.
"""

# ruff: noqa: E402
import argparse
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from ratchet.common.process_setup import take_over_process

# The libraries read these switches as they are imported.
take_over_process()

from ratchet.common.seeds import derive_seed
from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.config.workspace import Workspace
from ratchet.tasks.graph.data_nodes import demonstration_files
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.demonstrations import read_demonstrations
from ratchet.training.drift import divergence
from ratchet.training.loop import run_step
from ratchet.training.rollout import Play, roll_out
from ratchet.training.samples import Row, rows_of
from ratchet.training.stage import Stage

SHOWN_STEPS = (1, 2, 5, 10, 25, 50)
FRESH_EPISODES = 256


def fresh_rows(stage: Stage, runtime: Runtime, env_name: str) -> dict[str, list[Row]]:
    """Play validation tasks with the first stage's policy, so that no memory can hold these rows."""
    env = runtime.env(env_name)
    plays = [Play(task, derive_seed("fresh", task.id), ()) for task in env.tasks("validation")[:FRESH_EPISODES]]
    episodes = list(filter(None, roll_out(stage.agent, env, plays, 1.0)))
    return {
        f"held out, {name}": [row for one in episodes if one.success == won for row in rows_of(one.turns, 1.0)]
        for name, won in (("won", True), ("lost", False))
    }


def trace(workspace: Workspace, settings: Sequence[str], arm: str) -> None:
    retention = arm if arm.startswith("{") else f"{{kind: {arm}}}"
    changes = [*settings, "method.retention.kind=none", f"stages.1.method.retention={retention}"]
    with Runtime(workspace, config := load_config(workspace.root, DEFAULT_PROFILE, changes)) as runtime:
        results, node = Results(runtime, Runner(workspace)), Graph(config).stages[1]
        start, second, env = results.snapshot(node.start), node.settings, node.settings.envs[0]
        [(earlier, memory)] = start.read_memory().envs.items()
        known = read_demonstrations(demonstration_files(results, node.demonstrations)[env])
        seed, scratch = derive_seed(config.seed, second.name), workspace.private / "sync" / "drift"
        with runtime.engines.trainee(start.model, second.train, seed, scratch) as trainee:
            stage = Stage(
                *(second.name, config.seed, second.train, env, runtime.env(env), trainee.agent, trainee.learner),
                demonstrations={one.task: one for one in known},
                kinds=second.method.build(),
                cache=workspace.private,
                memory={earlier: memory},
            )
            sets = {"the guard's rows": memory.successes, **fresh_rows(stage, runtime, earlier)}

            def scores() -> dict[str, list[float]]:
                return {name: list(chain(*stage.learner.score(rows))) for name, rows in sets.items()}

            before = scores()
            for number in range(second.train.steps):
                run_step([stage], number)
                if number + 1 in SHOWN_STEPS:
                    drifts = (f"{name} {1000 * divergence(before[name], now):.1f}" for name, now in scores().items())
                    print(f"{arm}, step {number + 1}: {'; '.join(drifts)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--arms", nargs="+", default=["none", "guard", "distil"])
    given = parser.parse_args()
    for arm in given.arms:
        trace(Workspace.find(Path()), given.settings, arm)


if __name__ == "__main__":
    main()
