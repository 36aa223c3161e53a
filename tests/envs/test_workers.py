import subprocess
import sys
import threading
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial

import psutil
import pytest

from ratchet.common.errors import EnvironmentFaultError, OutageError, RatchetError
from ratchet.envs.workers.environment import open_with_workers
from ratchet.envs.workers.host import Host
from ratchet.envs.workers.process import ProcessWorker
from ratchet.envs.workers.worker_slot import WorkerSlot
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from ratchet.training.rollout import Play, roll_out
from tests.envs.unreliable import unreliable
from tests.helpers import REPOSITORY, agent_of, doors, tiny_policy

WAYS = ["raise", "exit", "hang"]
EPISODES = 12


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    return tmp_path_factory.mktemp("orders")


@pytest.fixture(scope="module")
def in_workers(orders, request):
    """Tests share their environments, since starting a worker is most of what they cost."""

    @cache
    def opened(workers, seconds):
        sizes = {"train_tasks": EPISODES, "evaluation_tasks": 8}
        limits = {"workers": workers, "call_seconds": seconds, "expert_seconds": seconds}
        env = open_with_workers(partial(unreliable, orders, **sizes, **limits))
        request.addfinalizer(env.close)
        return env

    # The time limit is short only where it is meant to run out, so that a busy machine adds no fault.
    return lambda how=None, workers=1: opened(workers, 1.5 if how == "hang" else 30)


def order(folder, call, task, how, times=1):
    for number in range(times):
        (folder / f"{call}-{task.id}-{how}-{number}").touch()


def without_log_probs(episode):
    """Their last bits depend on which episodes were sampled together."""
    turns = tuple(replace(turn, reply=replace(turn.reply, log_probs=())) for turn in episode.turns)
    return replace(episode, turns=turns)


@pytest.fixture(scope="module")
def agent():
    # Fewer slots than episodes, so that slots are filled again.
    return agent_of(tiny_policy(sampler_width=8))


def played(agent, env):
    return roll_out(agent, env, [Play(task, seed) for seed, task in enumerate(env.tasks("train")[:EPISODES])], 1.0)


def outline(episodes):
    return [episode and without_log_probs(episode) for episode in episodes]


@pytest.fixture(scope="module")
def unbroken(agent):
    episodes = played(agent, doors())
    assert len({len(episode.turns) for episode in episodes}) > 1
    return episodes


@pytest.mark.parametrize("schedule", ["cohorts", "together", "no_barrier"])
def test_episodes_in_workers_equal_those_without(agent, unbroken, in_workers, schedule):
    env = in_workers(workers=2)
    env.settings = env.settings.model_copy(update={"schedule": schedule})
    episodes = played(agent, env)
    assert outline(episodes) == outline(unbroken)
    ours, theirs = (
        [p for one in side for turn in one.turns for p in turn.reply.log_probs] for side in (episodes, unbroken)
    )
    assert ours == pytest.approx(theirs, abs=1e-4)
    if schedule != "no_barrier":
        assert played(agent, env) == episodes


def test_without_a_barrier_a_step_that_is_stuck_holds_up_no_other_episode(agent, unbroken):
    env, rest_are_over, ended = doors(schedule="no_barrier"), threading.Event(), []
    env.lanes, start, stuck = 8, env.start, env.tasks("train")[0]
    env.start = lambda task: start(task) if task != stuck or rest_are_over.wait(30) else None

    def count():
        ended.append(None)
        if len(ended) == EPISODES - 1:
            rest_are_over.set()

    plays = [Play(task, seed) for seed, task in enumerate(env.tasks("train")[:EPISODES])]
    assert outline(roll_out(agent, env, plays, 1.0, count)) == outline(unbroken)


@pytest.mark.parametrize("how", WAYS)
def test_a_fault_in_a_start_a_step_or_a_close_changes_no_episode(agent, unbroken, in_workers, orders, how):
    env = in_workers(how)
    for call, task in zip(("start", "step", "close"), env.tasks("train")[1:], strict=False):
        order(orders, call, task, how)
        assert outline(played(agent, env)) == outline(unbroken)
        assert not list(orders.iterdir())


@pytest.mark.parametrize("how", WAYS)
def test_the_other_episodes_of_that_worker_go_on_from_where_they_were(in_workers, orders, how):
    env = in_workers(how)
    first, second = env.tasks("train")[:2]
    with env.start(first) as bystander, env.start(second) as culprit:
        colour = bystander.step("read note").text.split()[-1]
        order(orders, "step", second, how)
        said = {"raise": "ConnectionError: the simulator died", "exit": "status 7", "hang": "no answer within 1.5 s"}
        with pytest.raises(EnvironmentFaultError, match=said[how]):
            culprit.step("read note")
        assert bystander.step(f"open {colour}").success


def test_an_episode_that_does_not_replay_alike_is_a_fault(in_workers, orders):
    env = in_workers()
    first, second = env.tasks("train")[:2]
    with env.start(first) as bystander:
        bystander.step("read note")
        order(orders, "start", second, "exit")
        order(orders, "step", first, "differ")
        with pytest.raises(EnvironmentFaultError, match="status 7"):
            env.start(second)
        with pytest.raises(EnvironmentFaultError, match="led elsewhere"):
            bystander.step("open red")


@pytest.mark.parametrize("how", WAYS)
def test_an_episode_that_faults_twice_is_counted_as_lost_and_not_scored(agent, in_workers, orders, how):
    env = in_workers(how)
    order(orders, "step", cursed := env.tasks("test")[2], how, times=2)
    whole, result = (evaluate(agent, one, "test", 1.0, 0) for one in (doors(evaluation_tasks=8), env))
    assert (result.lost, list(result.outcomes)) == (1, [one for one in whole.outcomes if one.task != cursed.id])


@pytest.mark.parametrize("how", WAYS)
def test_a_fault_of_the_expert_costs_no_demonstration(in_workers, orders, how):
    env = in_workers(how)
    for call, task in zip(("expert", "advise"), env.tasks("train")[1:], strict=False):
        order(orders, call, task, how)
    assert demonstrations.collect(env) == demonstrations.collect(doors(train_tasks=EPISODES))
    assert not list(orders.iterdir())


@pytest.mark.parametrize(("how", "cause"), [("raise", "the simulator died"), ("exit", "ended with status 7")])
def test_an_environment_that_keeps_faulting_stops_the_run_and_works_once_mended(
    agent, unbroken, in_workers, orders, how, cause
):
    env = in_workers()
    plays = [Play(task, seed) for seed, task in enumerate(env.tasks("train")[:2])]
    order(orders, "step", plays[0].task, how, times=2)
    with pytest.raises(OutageError, match=f"broke down in 1 of 2 episodes.*{cause}"):
        roll_out(agent, env, plays, 1.0)
    assert outline(played(agent, env)) == outline(unbroken)


def test_a_view_that_cannot_be_pickled_is_explained(in_workers, orders):
    env = in_workers()
    order(orders, "step", task := env.tasks("train")[0], "unpicklable")
    with env.start(task) as session, pytest.raises(RatchetError, match="must be picklable"):
        session.step("read note")


def survivors(processes):
    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    for _ in range(200):
        if not (processes := [*filter(is_running, processes)]):
            break
        psutil.wait_procs(processes, timeout=0.1)
    return processes


HANGING_RUN = """
import sys, threading
from functools import cache, partial
from ratchet.envs.workers.environment import open_with_workers
from tests.envs.unreliable import unreliable

env = open_with_workers(partial(unreliable, sys.argv[1], workers=2))
idle, hanging = map(env.start, map(env.find_task, "01"))
threading.Thread(target=hanging.step, args=["read note"], daemon=True).start()
input()
env.close()
input()
"""


@pytest.mark.parametrize("ending", ["close", "SIGKILL"])
def test_no_worker_or_child_of_one_outlives_the_run_even_while_it_hangs(tmp_path, ending):
    (tmp_path / "step-1-hang-0").touch()
    command, pipes = [sys.executable, "-c", HANGING_RUN, tmp_path], dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=REPOSITORY, text=True, **pipes) as run:
        try:
            worker_and_its_child = set(map(int, run.stderr.readline().split()))
            family = psutil.Process(run.pid).children(recursive=True)
            assert worker_and_its_child < {process.pid for process in family}
            run.kill() if ending == "SIGKILL" else print(file=run.stdin, flush=True)
            assert survivors(family) == []
            assert ending == "SIGKILL" or run.poll() is None
        finally:
            run.kill()


def test_a_worker_that_was_starting_during_the_close_is_ended_too(tmp_path):
    started = []

    def start():
        post.close()
        started.append(ProcessWorker(Host(partial(unreliable, tmp_path))))
        return started[0]

    post = WorkerSlot(start, 60)
    with post.lock, suppress(EnvironmentFaultError):
        post.fill()
    with closing(started[0]) as worker:
        assert not worker.alive


def test_a_worker_that_dies_while_its_child_lives_is_seen_to_have_died(in_workers, orders):
    env = in_workers()
    order(orders, "start", task := env.tasks("train")[0], "abandon")
    with pytest.raises(EnvironmentFaultError, match="status 7"):
        env.start(task)
