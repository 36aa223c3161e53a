"""Rollouts of a slow environment in Ratchet's own process, against the same in workers under each `schedule`.

python -m benchmarks.rollout_overlap [--workers 2] [--step-ms 5] [--episodes 32] [--turns 8] [--rounds 4] [--waiting]
A step burns that much CPU on average, or with --waiting sleeps as a service would. The sampler has one thread.
Workers import this file, so torch is imported only where it is used.
"""

import argparse
import random
import time
import timeit
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ratchet.envs import Environment, EnvSettings, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.workers.environment import open_with_workers
from ratchet.storage.store import Store

if TYPE_CHECKING:
    from ratchet.training.rollout import PromptedPolicy

ACTIONS = ("go north", "go south", "go east", "go west")
GOAL = "Walk until you are told to stop."
SCENE = "You are in a long corridor with stone walls, a low ceiling and a door on each side."
BASELINE = "no workers"


class SlowSettings(EnvSettings):
    step_ms: float
    waiting: bool
    additions_per_second: float


class Walk(Session):
    """It never ends, so every side plays the same number of turns."""

    def __init__(self, task: Task, settings: SlowSettings) -> None:
        self.goal, self.observation = GOAL, Observation(SCENE, ACTIONS)
        self._settings, self._costs = settings, random.Random(task.id)

    def step(self, action: str) -> Observation:
        # Uneven, as a simulator's steps are, and the same on every side.
        seconds = self._costs.expovariate(1) * self._settings.step_ms / 1000
        if self._settings.waiting:
            time.sleep(seconds)
        else:
            # Fixed work, where a loop on the clock would do less of it on a busy core.
            sum(range(int(seconds * self._settings.additions_per_second)))
        return self.observation


class Corridors(Environment):
    settings: SlowSettings

    def all_tasks(self, split: Split) -> list[Task]:
        return [Task(f"{split}/{number}", "walk") for number in range(4096)]

    def start(self, task: Task) -> Session:
        return Walk(task, self.settings)


def pocket_agent() -> "PromptedPolicy":
    from ratchet.config.model import ModelSettings
    from ratchet.models.pocket.architecture import new_pocket
    from ratchet.models.sampling.sampler import TorchSampler
    from ratchet.prompts.settings import PromptSettings
    from ratchet.training.rollout import PromptedPolicy

    policy = new_pocket([" ".join([GOAL, SCENE, *ACTIONS])] * 3, ModelSettings(device="cpu", threads=1), seed=0)
    prompt = PromptSettings(context="transcript", actions="choice", wording="brief", max_reply_tokens=12)
    return PromptedPolicy(policy.codec, TorchSampler(policy), prompt)


def main(given: argparse.Namespace) -> None:
    from ratchet.bench.timing import Side, Timing
    from ratchet.training.rollout import Play, roll_out

    rate = 10**6 / min(timeit.repeat("sum(range(10**6))", number=1))
    plain = SlowSettings(max_turns=given.turns, step_ms=given.step_ms, waiting=given.waiting, additions_per_second=rate)
    settings = {BASELINE: plain} | {
        schedule: plain.model_copy(update={"workers": given.workers, "schedule": schedule})
        for schedule in ("cohorts", "together", "no_barrier")
    }
    agent, sides = pocket_agent(), {name: Side() for name in settings}
    with ExitStack() as opened:
        scratch = Path(opened.enter_context(TemporaryDirectory()))
        data = DataFolder(scratch, "custom", Store(scratch))
        envs = {
            name: opened.enter_context(closing(open_with_workers(partial(Corridors, one, data))))
            for name, one in settings.items()
        }
        plays = [Play(task, seed) for seed, task in enumerate(envs[BASELINE].tasks("train")[: given.episodes])]
        # Untimed, since a run starts its workers once.
        for env in envs.values():
            roll_out(agent, env, plays, 1.0)
        for number in range(given.rounds):
            # Forwards and then backwards: a machine that slowly drifts favours no side.
            for name in list(envs)[:: -1 if number % 2 else 1]:
                with sides[name].timed():
                    episodes = roll_out(agent, envs[name], plays, 1.0)
                sides[name].count(steps=sum(len(episode.turns) for episode in episodes if episode))
    for name, side in sides.items():
        speedup = Timing("rollouts", "corridors", side, sides[BASELINE]).speedup
        print(f"{name}: {side.seconds:.2f} s for {side.work['steps']:.0f} steps, {speedup:.2f}×")


if __name__ == "__main__":
    # A worker cannot unpickle a class of `__main__`.
    from benchmarks import rollout_overlap

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--step-ms", type=float, default=5)
    parser.add_argument("--episodes", type=int, default=32)
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--waiting", action="store_true")
    rollout_overlap.main(parser.parse_args())
