"""Many simulated studies at once. `python -m tests.results.simulated_studies` prints the rates that the docs give."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ratchet.results.comparison import forgotten
from ratchet.results.intervals import Variance


@dataclass(frozen=True)
class Design:
    seeds: int
    tasks: tuple[int, ...]
    """The number of tasks in each environment."""
    episodes: int = 1
    seed_spread: float = 0.0
    """The standard deviation of a run's success about its method's, in each environment."""
    task_spread: float = 0.0
    """The standard deviation of a method's success on a task about that task's own, in every seed alike."""
    peaks: int = 0
    """If it is not zero, the measure is forgetting, and this many rows before the last are equally good."""
    success: tuple[float, float] = (0.2, 0.8)
    """The range of the tasks' chances of success."""

    def changes(self, rng, studies, gain=0.0):
        """Each environment's differences between two methods, by study, seed and task, from won and lost episodes."""
        return [self._environment(rng, studies, tasks, gain) for tasks in self.tasks]

    def _environment(self, rng, studies, tasks, gain):
        rows = self.peaks + 1
        chance = rng.uniform(*self.success, (studies, 1, 1, tasks))
        chance = (chance + rng.normal(0, self.task_spread, (2, studies, 1, rows, tasks))).astype(np.float32)
        luck = rng.normal(0, self.seed_spread, (2, studies, self.seeds, rows, 1)).astype(np.float32)
        luck[1] += gain
        chance = chance + luck
        wins = sum((rng.random(chance.shape, np.float32) < chance).view(np.int8) for _ in range(self.episodes))
        theirs, ours = forgotten(wins) if self.peaks else wins[..., 0, :]
        return (ours - theirs) / self.episodes

    def rate_shown(self, studies, gain=0.0):
        """The share of studies whose 95% interval leaves out zero."""
        rng, shown = np.random.default_rng([self.seeds, *self.tasks, self.episodes, self.peaks]), []
        for _ in range(studies // 100):
            changes = self.changes(rng, 100, gain)
            shown.append(abs(mean_change(changes)) > Variance.over_seeds_and_tasks(changes).half_width())
        return float(np.mean(shown))


def mean_change(changes):
    return np.mean([env.mean((-2, -1)) for env in changes], 0)


def designs(seeds):
    """Equal methods, on one environment, on ACC over three, and on forgetting over two."""
    # One seed cannot measure the luck of training, so its interval does not claim to cover that.
    for seed_spread, task_spread in product((0, 0.05) if seeds > 1 else (0,), (0, 0.15)):
        for tasks, episodes in (((50,), 1), ((50,), 4), ((500,), 1), ((50, 100, 200), 2)):
            yield Design(seeds, tasks, episodes, seed_spread, task_spread)
        yield Design(seeds, (50, 100), 1, seed_spread, task_spread, peaks=2)


def false_alarms(seeds):
    return [design.rate_shown(10_000 if seeds < 5 else 5000) for design in designs(seeds)]


LIMITS = {
    "one seed, and training has luck": Design(1, (500,), seed_spread=0.05),
    "rare successes, one seed": Design(1, (50,), success=(0, 0.04)),
    "rare successes, three seeds": Design(3, (50,), success=(0, 0.04)),
    "four tasks in one environment, one seed": Design(1, (200, 4)),
    "four tasks in one environment, three seeds": Design(3, (200, 4)),
    "forgetting from seven equal rows, one seed": Design(1, (100,), peaks=7),
}

if __name__ == "__main__":
    for count in (1, 2, 3, 5, 8, 16):
        rates = false_alarms(count)
        print(f"{count} seeds: {min(rates):.1%} to {max(rates):.1%}:", *(f"{100 * rate:.1f}" for rate in rates))
    for name, design in LIMITS.items():
        print(f"{name}: {design.rate_shown(10_000):.1%}")
