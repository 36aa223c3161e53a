import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import zip_longest

import psutil
import pytest

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.envs.base import SPLITS
from ratchet.envs.data import DataFolder
from ratchet.envs.scienceworld.env import Scienceworld, ScienceworldSettings
from ratchet.envs.scienceworld.simulator import Simulator
from ratchet.envs.scienceworld.wording import ROOMS
from ratchet.training import demonstrations


@pytest.fixture(scope="module")
def env(store):
    env = Scienceworld(
        ScienceworldSettings(simulators=1, max_turns=200), DataFolder(store.root / "none", "official", store)
    )
    yield env
    env.close()


def jvms(process=None):
    return [child for child in (process or psutil.Process()).children(recursive=True) if child.name() == "java"]


def test_all_thirty_tasks_have_the_simulators_own_splits(env):
    tasks = [env.all_tasks(split) for split in SPLITS]
    assert [len({task.type for task in part}) for part in tasks] == [30, 30, 30]
    assert len({task.id for part in tasks for task in part}) == sum(map(len, tasks)) == 7207
    assert [sum(task.type == "find-plant" for task in part) for part in tasks] == [150, 75, 75]
    assert env.free_actions


@pytest.mark.parametrize(
    "task_id", ["find-animal:3", "find-plant:230", "find-non-living-thing:10", "use-thermometer:5"]
)
def test_demonstrations_win_again_on_a_real_replay(env, task_id):
    task = env.find_task(task_id)
    demonstration = demonstrations.record(env, task)
    env.forget()
    assert demonstrations.replay(env, task, demonstration).problem is None


def test_episodes_equal_the_stock_wrappers_up_to_word_order(env, tmp_path, monkeypatch):
    from scienceworld import ScienceWorldEnv

    monkeypatch.chdir(tmp_path)
    task, stock = env.find_task("find-plant:7"), ScienceWorldEnv()
    try:
        stock.load("find-plant", 7, "easy")
        text, _ = stock.reset()
        actions = ["dance", "", "inventory", "task", *demonstrations.record(env, task).actions]
        with env.start(task) as session:
            assert (session.goal, sorted(session.observation.text.split())) == (
                stock.taskdescription().splitlines()[-1],
                sorted(text.split()),
            )
            for action in actions:
                ours, (text, _, done, info) = session.step(action), stock.step(action)
                assert (sorted(ours.text.split()), ours.score, ours.done) == (
                    sorted(text.split()),
                    info["score"] / 100,
                    done,
                )
    finally:
        stock.close()
    assert ours.success


def test_remembered_steps_equal_played_ones_even_where_like_objects_are_named_at_random(env):
    def play(*actions):
        with env.start(env.find_task("find-living-thing:73")) as session:
            return [session.step(action) for action in ("teleport to outside", "pick up axe", *actions)]

    among_twin_books = ("teleport to bedroom", "look around", "teleport to living room")
    env.forget()
    played = play(*among_twin_books)
    env.forget()
    play(among_twin_books[0])
    assert play(*among_twin_books) == played
    assert played[-1].view.carried == ("axe",)


def test_episodes_that_take_turns_in_one_jvm_equal_those_played_alone(env):
    """Paint and plants make new objects as they go, and `easy` means something else in an electrical task."""
    tasks = [env.find_task(name) for name in ("chemistry-mix-paint-secondary-color:1", "power-component:2")]
    tasks += [env.find_task(name) for name in ("find-living-thing:73", "grow-plant:3")]
    scripts = [["task", *demonstrations.record(env, task).actions[:14], "objects"] for task in tasks]

    def seen(session, action):
        if action is None:
            return None
        observation = session.step(action)
        with env._worlds.simulator() as simulator:
            return observation, simulator.api.getSimplificationsUsed(), simulator._identities.count()

    def played(numbers):
        env.forget()
        with ExitStack() as opened:
            sessions = [opened.enter_context(env.start(tasks[number])) for number in numbers]
            turns = zip_longest(*(scripts[number] for number in numbers))
            steps = [list(map(seen, sessions, turn)) for turn in turns]
        return [list(filter(None, episode)) for episode in zip(*steps, strict=True)]

    alone = [played([number])[0] for number in range(len(tasks))]
    assert played(range(len(tasks))) == alone
    assert len({episode[0][1] for episode in alone}) == 2
    assert alone[0][0][2] < alone[0][-1][2]


def test_episodes_that_act_alike_share_a_world_and_one_that_parts_loads_its_own(env, monkeypatch):
    loads, load, task = [], Simulator.load, env.find_task("find-animal:9")
    monkeypatch.setattr(Simulator, "load", lambda *given: loads.append(given) or load(*given))
    with ThreadPoolExecutor(4) as threads, ExitStack() as opened:
        sessions = [opened.enter_context(session) for session in threads.map(env.start, [task] * 4)]
        for rooms in (["kitchen"] * 4, ["bedroom"] * 3 + ["outside"]):
            seen = list(threads.map(lambda session, room: session.step(f"teleport to {room}").text, sessions, rooms))
            assert seen == [f"You teleport to the {room}." for room in rooms]
    assert len(loads) == 2


def test_the_world_of_an_ended_episode_leaves_the_heap_without_pythons_garbage_collector(env):
    gc.disable()
    try:
        with env._worlds.simulator() as simulator:
            jvm = simulator._gateway.jvm
        with env.start(env.find_task("find-animal:12")) as session:
            session.step("teleport to outside")
            [(_, world)] = env._worlds._parked.values()
            universe = jvm.java.lang.ref.WeakReference(world._keep(world._agent.universe()))
        with env.start(env.find_task("find-animal:13")):
            jvm.System.gc()
            assert universe.get() is None
    finally:
        gc.enable()


def test_a_teleport_equals_one_that_is_parsed_against_the_whole_house(env):
    def tour(verb):
        with env.start(env.find_task("find-plant:50")) as session:
            return [session.step(action) for room in (*ROOMS, ROOMS[-1]) for action in (f"{verb} {room}", "wait1")]

    assert tour("teleport to") == tour("Teleport to")


def test_an_error_that_the_simulator_catches_is_a_fault_and_not_a_loss(env):
    env.forget()
    with env.start(env.find_task("find-animal:3")) as session:
        with env._worlds.simulator() as simulator:
            simulator.api.agentInterface().get().setErrorState("java.lang.OutOfMemoryError")
        with pytest.raises(EnvironmentFaultError, match="OutOfMemoryError"):
            session.step("look around")


def test_partial_progress_is_a_score_and_a_wrong_focus_ends_with_none(env):
    with env.start(env.find_task("find-animal:3")) as session:
        partial = session.step("teleport to outside")
        assert "focus on axe" in session.every_action()
        final = session.step("focus on axe")
    assert (0 < partial.score < 1, partial.success, env.reward(partial)) == (True, False, partial.score)
    assert (final.score, final.done, final.success) == (0, True, False)


@pytest.mark.parametrize(("task_id", "message"), [("fly:0", "not NAME:VARIATION"), ("find-plant:300", "0 to 299")])
def test_an_unknown_task_is_explained(env, task_id, message):
    with pytest.raises(RatchetError, match=message):
        env.find_task(task_id)


def test_the_episodes_of_a_jvm_that_dies_go_on_in_a_new_one_and_closing_leaves_none(open_env, tmp_path):
    before = jvms()
    env = open_env("scienceworld", tmp_path, simulators=1)
    task = env.find_task("find-animal:1")
    with env.start(task) as session:
        [jvm] = set(jvms()) - set(before)
        assert "-Xmx512m" in jvm.cmdline()
        session.step("teleport to outside")
        with pytest.raises(EnvironmentFaultError), env._worlds.simulator() as simulator:
            jvm.kill()
            simulator.api.getTaskNames()
        assert session.step("pick up axe").text == "You move the axe to the inventory."
    env.close()
    assert jvms() == before


@pytest.mark.slow
def test_a_jvm_that_hangs_is_killed_and_replaced(open_env, tmp_path):
    before = jvms()
    env = open_env("scienceworld", tmp_path, simulators=1, call_seconds=15)
    task = env.find_task("find-animal:1")
    with env.start(task) as session:
        [jvm] = set(jvms()) - set(before)
        jvm.suspend()
        with pytest.raises(EnvironmentFaultError):
            session.step("teleport to outside")
    assert not jvm.is_running()
    with env.start(task) as session:
        assert session.step("teleport to outside").text == "You teleport to the outside."


@pytest.mark.parametrize("ending", ["raises", "is killed"])
def test_no_jvm_outlives_its_process(ending, tmp_path):
    script = "from ratchet.envs.scienceworld.simulator import *; s = Simulator(256); print(flush=True); input(); 1 / 0"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        [jvm] = jvms(psutil.Process(process.pid))
        process.kill() if ending == "is killed" else process.stdin.close()
    _, alive = psutil.wait_procs([jvm], timeout=20)
    assert not alive or jvm.status() == psutil.STATUS_ZOMBIE
    assert list(tmp_path.iterdir()) == []
