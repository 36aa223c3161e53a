import random
import sys
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from ratchet.common.errors import EnvironmentFaultError
from ratchet.envs import Task
from ratchet.envs.base import SPLITS
from ratchet.envs.conformance import overlap_warnings
from ratchet.envs.gym import adapted
from tests.envs.misbehaving import opened

TERMINATED, TRUNCATED, BOTH = (True, False), (False, True), (True, True)


class Scripted:
    def __init__(self, rewards, ending, info):
        self.rewards, self.ending, self.info = list(rewards), ending, info

    def reset(self, seed=None):
        return "Go.", {}

    def step(self, action):
        return "On.", self.rewards.pop(0), *((False, False) if self.rewards else self.ending), self.info


def last_observation(rewards, ending=TERMINATED, info=None, **settings):
    options = {"rewards": rewards, "ending": ending, "info": info or {}}
    session = opened(adapted("scripted", Scripted), options=options, **settings).start(Task("0", "all"))
    return [session.step("go") for _ in rewards][-1]


@pytest.mark.parametrize(
    ("rewards", "ending", "wins"),
    [
        ([0.1] * 10, TERMINATED, True),
        ([np.float32(1 / 25)] * 25, TERMINATED, True),
        ([0.5, 0.5, 0], TERMINATED, True),
        ([0.5, 0.5], BOTH, True),
        ([-0.2, -0.2, 1], TERMINATED, True),
        ([1], BOTH, True),
        ([0.5, 0.499], TERMINATED, False),
        ([0.9, 0.9, 0.9, -1], TERMINATED, False),
        ([0.5, 0.5], TRUNCATED, False),
        ([0.5, 0.5, 0], BOTH, False),
    ],
)
def test_who_wins(rewards, ending, wins):
    assert last_observation(rewards, ending).success is wins


def test_the_games_own_verdict_and_the_threshold_come_before_the_total():
    assert not last_observation([1, 1], info={"won": False}).success
    assert [last_observation([2, 2], success_reward=least).success for least in (4, 5)] == [True, False]


def test_a_reward_that_is_no_number_is_a_fault():
    with pytest.raises(EnvironmentFaultError, match="reward nan"):
        last_observation([float("nan")])


class Quiz:
    def __init__(self, size, hidden=False, named=False, broken=None):
        self.size, self.hidden, self.named, self.broken = size, hidden, named, broken

    def reset(self, seed=None):
        if seed == self.broken:
            raise KeyError(seed)
        rng = random.Random(seed)
        self.number, actions = rng.randrange(self.size), rng.sample(["odd", "even"], 2)
        text = "Is my number odd?" if self.hidden else f"Is {self.number} odd?"
        return text, {"admissible_actions": actions} | ({"content_id": self.number} if self.named else {})

    def step(self, action):
        return "Noted.", 0.0, True, False, {}


def quiz(size, settings=None, **options):
    return opened(adapted("quiz", Quiz), options={"size": size} | options, **settings or {})


def seeds(env, split):
    return [int(task.id) for task in env.all_tasks(split)]


def plain_seeds(env):
    starts = {"train": (0, 200), "validation": (10**8, 100), "test": (2 * 10**8, 100)}
    return all(seeds(env, split) == list(range(first, first + size)) for split, (first, size) in starts.items())


@pytest.mark.parametrize(
    ("size", "options"), [(10, {}), (120, {}), (170, {}), (900, {}), (60, {"hidden": True, "named": True})]
)
def test_no_question_is_in_two_splits(size, options):
    env = quiz(size, **options)
    numbers = [{random.Random(seed).randrange(size) for seed in seeds(env, split)} for split in SPLITS]
    assert [first & second for first, second in combinations(numbers, 2)] == [set()] * 3
    assert [len(env.tasks(split)) for split in SPLITS] == [200, 100, 100]
    assert min(map(len, numbers)) >= min(size // 10, 50)


def test_the_size_of_one_split_changes_no_other_split():
    usual, long, wide = quiz(900), quiz(900, {"train_tasks": 450}), quiz(900, {"evaluation_tasks": 150})
    assert seeds(long, "train")[:200] == seeds(usual, "train") == list(range(200))
    assert seeds(wide, "test")[:100] == seeds(usual, "test") == seeds(long, "test")
    trained, tested = (
        {random.Random(seed).randrange(900) for seed in seeds(*part)} for part in ((long, "train"), (wide, "test"))
    )
    assert not trained & tested


def test_a_game_whose_starts_never_repeat_keeps_its_seeds_even_where_one_breaks_down():
    assert plain_seeds(quiz(10**12, broken=3))


@pytest.mark.parametrize(("size", "hidden"), [(4, False), (900, True)])
def test_a_game_with_few_starts_or_hidden_state_keeps_its_seeds_and_the_check_says_so(size, hidden):
    assert plain_seeds(env := quiz(size, hidden=hidden))
    assert "100 of 100 test tasks start like a train task" in next(overlap_warnings(env))


def test_a_game_is_gems_by_its_base_class(monkeypatch):
    class Ours(Scripted):
        __module__ = "gem.of_our_own"

    class Theirs(Scripted):
        pass

    monkeypatch.setitem(sys.modules, "gem.core", SimpleNamespace(Env=Theirs))
    options = {"rewards": [0], "ending": TERMINATED, "info": {}}
    games = [opened(adapted("game", game), options=options) for game in (Ours, type("Derived", (Theirs,), {}))]
    assert [game.takes_whole_reply for game in games] == [False, True]
