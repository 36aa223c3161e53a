import threading
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ratchet.common import stopwatch
from ratchet.common.stopwatch import spending, timed
from ratchet.results.report_time import time_splits
from ratchet.training.loop import run_step
from ratchet.training.metrics import TIME_PARTS
from tests.helpers import doors, stage_of
from tests.training.test_continuous_rollout import Engine


class Clock:
    """It moves only when it is told to."""

    def __init__(self):
        self.now, self.calls = 0.0, {}

    def costing(self, name, seconds, function):
        def call(*arguments):
            self.now += seconds
            self.calls[name] = self.calls.get(name, 0) + 1
            return function(*arguments)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def test_an_inner_activity_is_not_counted_twice_and_nor_is_another_thread(clock):
    def elsewhere():
        with spending("other"):
            clock.now += 8

    with spending("untimed"), timed("idle") as spent:
        clock.now += 1
        with spending("outer"):
            clock.now += 2
            with spending("inner"):
                clock.now += 4
            (thread := threading.Thread(target=copy_context().run, args=(elsewhere,))).start()
            thread.join()
    assert spent == {"idle": 1, "outer": 10, "inner": 4}


def costly_stage(policy, clock, name="doors"):
    stage = replace(stage_of(policy, env := doors(), {"supervision": {"kind": "none"}}), env_name=name)
    env.start = clock.costing("start", 1, env.start)
    stage.agent.sampler.sample = clock.costing("sample", 8, stage.agent.sampler.sample)
    stage.agent.sampler.prefill_share = lambda: 0.25
    stage.learner.update = clock.costing("update", 100, stage.learner.update)
    stage.kinds[0].score = clock.costing("score", 3, stage.kinds[0].score)
    return stage


def split_of(metrics):
    split = {part: metrics[name] for part, name in TIME_PARTS.items()}
    assert sum(split.values()) == pytest.approx(metrics["speed/seconds"])
    return split


@pytest.mark.parametrize("envs", [["one"], ["one", "two"]])
def test_each_second_of_a_step_goes_to_what_took_it(policy, clock, envs):
    split = split_of(run_step([costly_stage(policy, clock, name) for name in envs], 0))
    starts, rounds = clock.calls["start"], clock.calls["sample"]
    expected = {"environment": starts, "prefill": 2 * rounds, "decode": 6 * rounds, "update": 100, "sync": 0}
    assert split == expected | {"idle": 3 * len(envs)}


def test_an_update_that_the_next_rollouts_hide_adds_nothing(policy, clock):
    stage, played = costly_stage(policy, clock), threading.Event()

    @contextmanager
    def frozen():
        with spending("sync"):
            clock.now += 5
        yield

    stage.frozen_sampler, play_ahead = frozen, stage.play_ahead
    stage.play_ahead = lambda step: play_ahead(step) or played.set()
    stage.learner.update = lambda *_: played.wait(30) and {}
    split = split_of(run_step([stage], 0))
    assert (split["sync"], split["update"], split["environment"]) == (5, 0, 2 * 8 * 3)


def test_the_time_of_a_continuous_engine_is_split_too(policy, clock):
    stage = costly_stage(policy, clock)
    engine = Engine(stage.agent.sampler, 1, holds=lambda request: False)
    stage.agent = replace(stage.agent, sampler=engine)
    metrics = run_step([stage], 0)
    split = split_of(metrics)
    assert metrics["speed/seconds"] == clock.now
    assert split["decode"] == 3 * split["prefill"] > 0


def test_the_report_averages_the_steps_that_have_a_split():
    steps = [{"speed/seconds": 9}, *(dict.fromkeys(TIME_PARTS.values(), seconds) for seconds in (1, 3))]
    [split] = time_splits({"old": steps[:1], "resumed": steps})
    assert (split.stage, split.seconds, split.total) == ("resumed", dict.fromkeys(TIME_PARTS, 2), 12)
