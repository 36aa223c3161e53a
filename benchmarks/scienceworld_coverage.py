"""Measures how many of ScienceWorld's training variations get a demonstration that wins on replay.

    .venv/bin/python benchmarks/scienceworld_coverage.py [--per-task 20] [--include-development]

The sample is drawn for each task on its own, with a fixed seed. It leaves out the variations that were played while
the experts were written, which scienceworld_development.json lists.
"""

import argparse
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import fmean, median

from ratchet.common.seeds import shuffled
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Environment, Task
from ratchet.envs.scienceworld.env import ScienceworldSettings
from ratchet.storage.files import read_json
from ratchet.training import demonstrations

DEVELOPMENT = Path(__file__).with_name("scienceworld_development.json")
PAPERS_MAX_TURNS = 30


def turns_to_win(env: Environment, task: Task) -> int | None:
    """The length of the expert's demonstration, or None if it has none that wins when it is really played again."""
    demonstration = demonstrations.record(env, task)
    env.forget()
    if demonstration is None or demonstrations.replay(env, task, demonstration).problem:
        return None
    return len(demonstration.actions)


def report(lengths: dict[str, list[int | None]], sizes: dict[str, int], max_turns: int) -> None:
    wins = {name: [turns is not None and turns <= max_turns for turns in own] for name, own in lengths.items()}
    shares = [fmean(own) for own in wins.values()]
    weighted = fmean(shares, [sizes[name] for name in wins])
    print(
        f"Within {max_turns} turns: {sum(map(sum, wins.values()))} of {sum(map(len, wins.values()))} sampled, "
        f"{fmean(shares):.1%} as a mean over tasks, {weighted:.1%} over variations."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-task", type=int, default=20)
    parser.add_argument("--include-development", action="store_true")
    arguments, settings = parser.parse_args(), ScienceworldSettings(simulators=1)
    development = {} if arguments.include_development else read_json(DEVELOPMENT)
    left_out = {f"{name}:{number}" for name, numbers in development.items() for number in numbers}
    variations: dict[str, list[Task]] = defaultdict(list)
    lengths: dict[str, list[int | None]] = {}
    with (
        tempfile.TemporaryDirectory() as root,
        closing(Workspace(Path(root)).open_environment("scienceworld", settings)) as env,
    ):
        for task in env.all_tasks("train"):
            variations[task.type].append(task)
        for name, tasks in variations.items():
            sample = [task for task in shuffled(tasks, "coverage", name) if task.id not in left_out]
            played = {task.id: turns_to_win(env, task) for task in sample[: arguments.per_task]}
            lengths[name] = list(played.values())
            won = [turns for turns in played.values() if turns]
            lost = " ".join(task_id for task_id, turns in played.items() if not turns)
            turns = f"turns: median {median(won):g}, most {max(won)}" if won else ""
            print(f"{name:<50}{len(won):>3} of {len(played):<4}{turns:<30}{lost}".rstrip(), flush=True)
    for max_turns in (settings.max_turns, PAPERS_MAX_TURNS):
        report(lengths, {name: len(tasks) for name, tasks in variations.items()}, max_turns)


if __name__ == "__main__":
    main()
