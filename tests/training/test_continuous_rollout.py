import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import pytest

from ratchet.common.errors import OutageError, RatchetError
from ratchet.training.rollout import roll_out
from tests.helpers import agent_of, doors
from tests.training.test_rollout import Watched, actions_of, plays_of


class Engine:
    """Answers requests one by one from a real sampler, on another thread. Those that `holds` picks get no answer."""

    def __init__(self, sampler, width, holds):
        self.width, self.sample, self.prefill_share = width, sampler.sample, sampler.prefill_share
        self.futures, self.held, self.most_under_way, self.askers = [], [], 0, set()
        self._holds, self._thread = holds, ThreadPoolExecutor(1)

    def submit(self, request, temperature):
        self.askers.add(threading.current_thread())
        if self._holds(request):
            self.held.append((future := Future(), request))
        else:
            future = self._thread.submit(self.reply, request, temperature)
        self.futures.append(future)
        self.most_under_way = max(self.most_under_way, sum(not one.done() for one in self.futures))
        return future

    def reply(self, request, temperature):
        return self.sample([replace(request, slot=0)], temperature)[0]

    def reset(self):
        self._thread.submit(lambda: None).result()


@pytest.fixture
def continuous(policy):
    def agent(width=4, holds=lambda request: False):
        plain = agent_of(policy)
        return replace(plain, sampler=Engine(plain.sampler, width, holds))

    return agent


def watched(lanes, **settings):
    env = doors(Watched, **settings)
    env.lanes = lanes
    return env


@pytest.mark.parametrize(("lanes", "most_open"), [(None, 8), (3, 3), (100, 8)])
def test_episodes_equal_those_of_rounds_within_the_width_and_the_lanes(policy, continuous, lanes, most_open):
    env, agent = watched(lanes), continuous()
    assert actions_of(roll_out(agent, env, plays_of(env), 1.0)) == actions_of(
        roll_out(agent_of(policy), doors(), plays_of(env), 1.0)
    )
    assert (env.open, agent.sampler.askers) == (0, {threading.current_thread()})
    assert env.most_open <= most_open
    assert agent.sampler.most_under_way <= 4


@pytest.mark.parametrize("lanes", [None, 2])
def test_a_reply_that_takes_long_holds_up_no_other_episode(continuous, lanes):
    env, ended = watched(lanes), []
    agent = continuous(2, holds=lambda request: not engine.held)
    engine = agent.sampler

    def count():
        ended.append(None)
        if len(ended) == 11:
            [(future, request)] = engine.held
            future.set_result(engine.reply(request, 1.0))

    assert all(roll_out(agent, env, plays_of(env), 1.0, count))


@pytest.mark.parametrize("schedule", ["together", "cohorts"])
def test_a_schedule_that_repeats_is_kept_with_an_engine_that_could_do_without_it(continuous, schedule):
    env, agent = watched(4, schedule=schedule), continuous()
    assert all(roll_out(agent, env, plays_of(env), 1.0))
    assert not agent.sampler.futures


@pytest.mark.parametrize("lanes", [None, 3])
def test_a_crash_is_retried_and_then_left_out(continuous, lanes):
    env = watched(lanes)
    plays = plays_of(env)
    unbroken = actions_of(roll_out(continuous(), env, plays, 1.0))
    env.crashes.update({plays[0].task.id: 1, plays[1].task.id: 99})
    assert actions_of(roll_out(continuous(), env, plays, 1.0)) == [unbroken[0], None, *unbroken[2:]]


@pytest.mark.parametrize("lanes", [None, 8])
@pytest.mark.parametrize("error", [OutageError, RatchetError, KeyboardInterrupt])
def test_whatever_ends_a_rollout_withdraws_its_requests_and_closes_its_episodes(continuous, lanes, error):
    env = watched(lanes)
    agent = continuous(holds=lambda request: len(engine.held) < 2)
    engine = agent.sampler

    def fail(*_):
        raise error("stop")

    if error is OutageError:
        env.crashes.update({play.task.id: 99 for play in plays_of(env)})
    elif error is RatchetError:
        engine.reply = fail
    with pytest.raises(error):
        roll_out(agent, env, plays_of(env), 1.0, fail if error is KeyboardInterrupt else lambda: None)
    assert [future.cancelled() for future, _ in engine.held] == [True, True]
    # Ctrl-C does not wait for the threads that close the episodes.
    deadline = time.monotonic() + 20 * (error is KeyboardInterrupt)
    while env.open and time.monotonic() < deadline:
        time.sleep(0.01)
    assert env.open == 0


@pytest.mark.parametrize("is_continuous", [False, True])
def test_more_episodes_are_live_than_may_step_at_once(policy, continuous, is_continuous):
    env, threads = watched(100), Counter()
    env.steps_at_once, start = 2, env.start
    env.start = lambda task: threads.update([threading.current_thread()]) or start(task)
    assert all(roll_out(continuous(6) if is_continuous else agent_of(policy), env, plays_of(env), 1.0))
    assert env.most_open > 2 >= len(threads)
