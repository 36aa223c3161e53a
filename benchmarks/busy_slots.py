"""The share of a sampler's slots that are busy, in synchronised rounds and with no barrier, on a scripted engine.

python -m benchmarks.busy_slots [--only scienceworld|unequal_replies] [--width N] [--simulators N] [--repeats 3]

A slot is busy while the engine's batch holds a request in it. `busy_share` is the busy slot-seconds over the width
times the wall time of one step's rollout, from its first start to its last reply. `busy_share_of_unfinished` counts
only the slots for which an unfinished episode was left, and so leaves out the tail. The number of episodes, the width
and the prompts are those of the `gpu` profile with vLLM. Rounds would take many minutes, so they are cut short, which
spares them their tail. `with_free_steps` plays ScienceWorld's episodes once more from its memory of their steps, which
tells the tail's part in a low share from that of a machine with too few cores for the JVMs.
"""

import argparse
import json
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from benchmarks.scripted_engine import ScriptedEngine, TimeIsUpError
from ratchet.common.seeds import derive_seed
from ratchet.config.loading import load_config
from ratchet.config.schema import Config
from ratchet.envs import Environment, EnvSettings, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.scienceworld.env import Scienceworld
from ratchet.llm.player import PieceCodec
from ratchet.prompts.codec import Tokens
from ratchet.storage.store import Store
from ratchet.training.demonstrations import record
from ratchet.training.rollout import Play, PromptedPolicy, roll_out

ROOT = Path(__file__).parent.parent
SECONDS_OF_ROUNDS = 4
SPEEDUP = 8
"""Where no real simulator runs, the engine's delays are this many times shorter. Ratchet's own work is not."""
IDLE_ACTIONS = ("look around", "inventory", "teleport to hallway", "teleport to kitchen", "open cupboard", "go north")


@dataclass(frozen=True)
class Workload:
    env: Environment
    plays: Sequence[Play]
    actions: Sequence[Sequence[str]]
    """Each play's action for every turn up to the limit."""
    median_reply_tokens: int
    reply_spread: float
    """The standard deviation of the logarithm of a reply's length."""
    speedup: float
    old_lanes: int | None


class Corridor(Session):
    goal, observation = "Walk on.", Observation("You are in a long corridor with a door on each side. " * 8, ("go",))

    def step(self, action: str) -> Observation:
        return self.observation


class Corridors(Environment):
    def all_tasks(self, split: Split) -> list[Task]:
        return []

    def start(self, task: Task) -> Session:
        return Corridor()


@contextmanager
def unequal_replies(config: Config, data: DataFolder, given: argparse.Namespace) -> Iterator[Workload]:
    """Every episode has ALFWorld's limit of turns and its steps cost nothing, so only the replies' lengths differ."""
    train, turns = config.stages[0].train, config.envs["alfworld"].max_turns
    plays = [Play(Task(str(seed), "walk"), seed) for seed in range(train.tasks * train.group_size)]
    yield Workload(
        Corridors(EnvSettings(max_turns=turns), data), plays, [["go"] * turns] * len(plays), 60, 1, SPEEDUP, None
    )


@contextmanager
def scienceworld(config: Config, data: DataFolder, given: argparse.Namespace) -> Iterator[Workload]:
    """Real JVMs in real time. Half of the episodes follow the expert, and the rest stray from it until the limit."""
    train, settings, chance = config.stages[-1].train, config.envs["scienceworld"], random.Random(0)
    with closing(Scienceworld(settings.model_copy(update={"simulators": given.simulators}), data)) as env:
        plays, actions = [], []
        for task in env.tasks("train")[: train.tasks]:
            route = demonstration.actions if (demonstration := record(env, task)) else ("look around",)
            for _ in range(train.group_size):
                followed = route[: chance.choice([len(route), chance.randrange(len(route))])]
                plays.append(Play(task, len(plays)))
                actions.append([*followed, *chance.choices(IDLE_ACTIONS, k=settings.max_turns - len(followed))])
        yield Workload(env, plays, actions, 50, 0.5, 1, settings.simulators)


def script_of(workload: Workload, codec: PieceCodec, most_tokens: int) -> dict[int, Tokens]:
    chance, script = random.Random(0), {}
    for play, actions in zip(workload.plays, workload.actions, strict=True):
        for turn, action in enumerate(actions):
            length = min(
                round(workload.median_reply_tokens * chance.lognormvariate(0, workload.reply_spread)), most_tokens
            )
            first, last = codec.encode("<think>"), (*codec.encode(f"</think><action>{action}</action>"), codec.end)
            script[derive_seed(play.seed, turn)] = first + codec.encode(" so") * (length - len(first + last)) + last
    return script


def measure(workload: Workload, config: Config, width: int, in_rounds: bool) -> dict[str, float]:
    env, codec, ends = workload.env, PieceCodec(), []
    script, lanes = script_of(workload, codec, config.prompt.max_reply_tokens), env.lanes
    env.settings = env.settings.model_copy(update={"schedule": "cohorts" if in_rounds else "auto"})
    env.lanes = workload.old_lanes if in_rounds else lanes
    engine = ScriptedEngine(script, width, workload.speedup, SECONDS_OF_ROUNDS if in_rounds else math.inf)
    agent, episodes, started = PromptedPolicy(codec, engine, config.prompt), [], time.perf_counter()
    with closing(engine), suppress(TimeIsUpError):
        episodes = roll_out(agent, env, workload.plays, 1.0, lambda: ends.append(time.perf_counter() - started))
    seconds, env.lanes = time.perf_counter() - started, lanes
    measured = {
        "busy_share": engine.busy_slot_seconds / (width * seconds),
        "replies_per_second": engine.replies / (seconds * workload.speedup),
    }
    if in_rounds:
        return measured
    assert all(episode and all(turn.action for turn in episode.turns) for episode in episodes)
    turns = [len(episode.turns) for episode in episodes if episode]
    # A slot has an episode left for it until fewer episodes are unfinished than there are slots.
    return measured | {
        "busy_share_of_unfinished": engine.busy_slot_seconds / sum(ends[-width:]),
        "seconds": seconds * workload.speedup,
        "mean_turns": fmean(turns),
        "most_turns": max(turns),
    }


def compare(workload: Workload, config: Config, width: int, repeats: int) -> dict[str, object]:
    runs: dict[str, list[dict[str, float]]] = {"rounds": [], "no_barrier": []}
    for _ in range(repeats):
        for side, results in runs.items():
            workload.env.forget()
            results.append(measure(workload, config, width, in_rounds=side == "rounds"))
    if workload.env.lanes:
        runs["with_free_steps"] = [measure(replace(workload, speedup=2), config, width, in_rounds=False)]
    return {"episodes": len(workload.plays), "width": width} | {
        side: {name: round(median(one[name] for one in results), 3) for name in results[0]}
        for side, results in runs.items()
    }


WORKLOADS: dict[str, Callable] = {"scienceworld": scienceworld, "unequal_replies": unequal_replies}


def main() -> None:
    config = load_config(ROOT, "gpu")
    train, simulators = config.stages[0].train, config.envs["scienceworld"].simulators
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--width", type=int, default=max(config.model.sampler_width, train.tasks * train.group_size))
    parser.add_argument("--simulators", type=int, default=min(simulators, os.cpu_count() or 1))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    results: dict[str, object] = {"cores": os.cpu_count(), "simulators": given.simulators}
    with TemporaryDirectory() as scratch:
        data = DataFolder(Path(scratch), "official", Store(Path(scratch)))
        for name in [given.only] if given.only else WORKLOADS:
            with WORKLOADS[name](config, data, given) as workload:
                results[name] = compare(workload, config, given.width, given.repeats)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
