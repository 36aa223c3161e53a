"""How often promotion refuses an agent that has lost nothing, and how often it catches one that has, in simulation.

python -m benchmarks.promotion [--trials 1000]
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from ratchet.config.operations import RegistrySettings
from ratchet.results.falls import Scores, has_fallen
from ratchet.results.promotion import Bar, shared_level, stand_against

DEFAULTS = RegistrySettings()
# Each task has its own chance of success, drawn from this beta distribution. The mean is 0.7, and two plays by one
# agent differ on 21% of the tasks.
DIFFICULTY = (0.7, 0.3)


def plays_of(chances: np.ndarray, random: np.random.Generator, is_sampled: bool) -> Iterator[Scores]:
    """Without sampling, each agent wins its own fixed set of tasks, so that a lucky champion stays lucky."""
    wins = None
    while True:
        if wins is None or is_sampled:
            wins = dict(enumerate((random.random(len(chances)) < chances).astype(float).tolist()))
        yield wins


def trial(
    random: np.random.Generator, tasks: int, losses: Sequence[float], envs: int, replays: int, is_sampled: bool = True
) -> tuple[bool, bool, float]:
    """Judge the last agent against the others, which are champions. `losses` is what each has lost of the first env.

    Return whether it is refused, whether two rates against the last champion would refuse it, and the replays taken.
    """
    refused, refused_by_rates, replayed = False, False, 0
    level = shared_level((len(losses) - 1) * envs)
    for env in range(envs):
        chances = random.beta(*DIFFICULTY, tasks)
        agents = [plays_of(chances * (1 - loss / 0.7 * (env == 0)), random, is_sampled) for loss in losses]
        first = [next(agent) for agent in agents]
        rates = [sum(scores.values()) / tasks for scores in first]
        best = int(np.argmax(rates[:-1]))
        plays = chain([(first[best], first[-1])], islice(zip(agents[best], agents[-1], strict=True), replays))
        standing = stand_against(Bar("env", "the best", DEFAULTS.tolerance), plays, level)
        refused |= standing.has_fallen
        refused_by_rates |= has_fallen(rates[-2], rates[-1], DEFAULTS.tolerance)
        replayed += standing.plays - 1
    return refused, refused_by_rates, replayed / envs


CASES = {
    "nothing lost, 1 champion, 1 environment": ([0, 0], 1, True),
    "nothing lost, 7 champions, 3 environments": ([0] * 8, 3, True),
    "the same at temperature 0": ([0] * 8, 3, False),
    "10 points lost at once, 1 champion": ([0, 0.1], 1, True),
    "20 points lost at once, 1 champion": ([0, 0.2], 1, True),
    "3 points lost at each of 3 stages": ([0.03 * stage for stage in range(4)], 1, True),
    "3 points lost at each of 5 stages": ([0.03 * stage for stage in range(6)], 1, True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--tasks", type=int, nargs="+", default=[50, 200, 1000])
    parser.add_argument("--replays", type=int, default=DEFAULTS.replays)
    options = parser.parse_args()
    for title, (losses, envs, is_sampled) in CASES.items():
        for tasks in options.tasks:
            random, replays = np.random.default_rng(0), options.replays * is_sampled
            trials = [trial(random, tasks, losses, envs, replays, is_sampled) for _ in range(options.trials)]
            refused, by_rates, replayed = np.mean(trials, axis=0)
            print(f"{title}, {tasks} tasks: {refused:.1%} refused, {by_rates:.1%} by two rates, {replayed:.2f} replays")


if __name__ == "__main__":
    main()
