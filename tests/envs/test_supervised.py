import io
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest

from ratchet.cli.env_commands import check
from ratchet.cli.play import play
from ratchet.common.errors import EnvironmentFaultError, RatchetError, as_fault
from ratchet.envs import Task
from ratchet.envs.supervised import open_supervised
from ratchet.envs.time_limit import call_within
from ratchet.envs.webshop.env import Webshop
from ratchet.envs.workers.environment import open_with_workers
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from tests.envs.misbehaving import Faulty, opened
from tests.helpers import agent_of, doors, tiny_policy

NAME = "tests.envs.misbehaving:Faulty"
FAULTS = [
    ("won", "100", "score 100.0 is not between 0 and 1"),
    ("lost", "nan", "score nan is not between 0 and 1"),
    ("reward", "nan", "reward nan is not a finite number"),
    ("lost", "exit", r"called sys.exit\(0\)"),
    ("lost", "hang", "no answer within 0.3 s"),
]


def settings_for(call, how):
    # The time limit is short only where it is meant to run out, so that a busy machine adds no fault.
    return {"call": call, "how": how} | dict.fromkeys(("call_seconds", "expert_seconds"), 0.3 if how == "hang" else 60)


def faulty(call="", how="", **settings):
    return open_with_workers(partial(opened, Faulty, **settings_for(call, how), **settings))


@pytest.fixture(scope="module")
def evaluated():
    agent = agent_of(tiny_policy())
    return lambda env: evaluate(agent, env, "test", 1.0, 0)


@pytest.fixture
def set_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda call, how: (tmp_path / "params.yaml").write_text(
        json.dumps({"stages": [{"env": NAME}], "envs": {NAME: settings_for(call, how)}})
    )


@pytest.mark.parametrize(("call", "how", "cause"), FAULTS)
def test_an_evaluation_stops_and_names_the_fault(evaluated, call, how, cause):
    with pytest.raises(RatchetError, match=f"Fault of the environment Faulty, in `.*{cause}"):
        evaluated(faulty(call, how, evaluation_tasks=16))


@pytest.mark.parametrize("workers", [0, 1])
def test_wins_with_a_bad_score_are_never_left_out_as_lost(evaluated, workers):
    with closing(faulty("won", "100", workers=workers)) as env, pytest.raises(RatchetError, match="would bias"):
        evaluated(env)


@pytest.mark.parametrize(("call", "how"), [fault[:2] for fault in FAULTS])
def test_a_fault_that_comes_once_changes_no_outcome(evaluated, call, how):
    env = faulty(call, how, times=1, evaluation_tasks=16)
    assert (evaluated(env), env.inner.faults) == (evaluated(doors(evaluation_tasks=16)), 1)


def test_an_episode_that_is_left_out_is_reported_with_its_fault(evaluated, capsys):
    env = faulty(evaluation_tasks=8)
    start, cursed = env.inner.start, env.tasks("test")[0]
    env.inner.start = lambda task: sys.exit(0) if task == cursed else start(task)
    assert evaluated(env).lost == 1
    said = capsys.readouterr().err
    assert ("1 of 8 episodes" in said, "sys.exit(0)" in said) == (True, True)


@pytest.mark.parametrize(("call", "how", "cause"), FAULTS)
def test_play_and_the_check_name_the_fault(set_to, monkeypatch, call, how, cause):
    set_to(call, how)
    with doors().start(Task("0", "doors")) as session:
        colour = session.step("read note").text.split()[-1]
    wrong = "red" if colour != "red" else "blue"
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"open {colour if call == 'won' else wrong}\n"))
    with pytest.raises(EnvironmentFaultError, match=f"Fault of the environment.*{cause}"):
        play(NAME, "0", None, as_json=True)
    with pytest.raises(RatchetError, match=f"(?s)does not conform.*{cause}"):
        check(NAME, None)


@pytest.mark.parametrize(
    "call",
    [
        "open",
        "all_tasks",
        "start",
        "step",
        "every_action",
        "close",
        "expert",
        "advise",
        "progress",
        "subset",
        "choices",
    ],
)
def test_the_check_names_the_line_of_an_exit_in_any_call(set_to, call):
    set_to(call, "exit")
    with pytest.raises(RatchetError, match=r"(?s)Fault of the environment.*sys.exit\(0\).*in misbehave"):
        check(NAME, None)


@pytest.mark.parametrize(("how", "cause"), [("exit", "sys.exit"), ("hang", "no answer")])
def test_an_expert_that_exits_or_hangs_does_not_pass_for_one_that_knows_nothing(how, cause):
    with pytest.raises(RatchetError, match=f"in `advise`.*{cause}"):
        demonstrations.collect(faulty("advise", how, train_tasks=2))


def test_off_the_main_thread_calls_share_one_thread_and_a_hang_is_caught():
    def use():
        env = faulty("step", "hang", times=1)
        env.inner.subset = lambda task: env.inner.database.execute("select 'rooms'").fetchone()[0]
        subset = env.subset(task := Task("0", "doors"))
        with pytest.raises(EnvironmentFaultError, match="no answer"):
            env.start(task).step("read note")
        return subset, env.start(task).step("open red").done

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(use).result() == ("rooms", True)


def test_code_that_swallows_the_interruption_has_still_hung():
    def stubborn():
        with suppress(BaseException):
            time.sleep(600)

    with pytest.raises(EnvironmentFaultError, match="no answer"):
        call_within(0.05, stubborn)


def test_the_exit_of_a_signal_handler_is_no_fault_of_the_code_that_it_interrupts():
    usual = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with pytest.raises(SystemExit), as_fault():
            call_within(60, partial(signal.raise_signal, signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, usual)


def test_a_supervised_environment_tells_which_methods_are_its_own():
    assert [faulty().overrides(method) for method in ("progress", "hints")] == [True, False]


def test_a_users_subclass_of_a_built_in_environment_is_not_built_in():
    class Mine(Webshop):
        pass

    assert [object.__new__(kind).is_built_in for kind in (Webshop, Mine)] == [True, False]


def test_a_supervised_environment_takes_its_arguments_by_name():
    env = open_supervised(doors)
    assert env is not env.inner
    assert env.find_task(task_id="7") == env.inner.find_task("7")
    assert env.tasks(split="test") == env.inner.tasks("test")
