"""Benchmarks of environments alone, which replay the same actions on Ratchet's engine and on the stock one."""

from collections.abc import Sequence
from contextlib import closing
from statistics import median

from ratchet.bench.timing import Side, Timing
from ratchet.bench.workload import Workload, expert_episodes
from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment, Observation, Task
from ratchet.envs.scienceworld.env import SIMPLIFICATION, Scienceworld, ScienceworldSettings, task_names
from ratchet.training.demonstrations import Demonstration

# One pass of Ratchet's engine takes some hundredths of a second, too little to time once.
_PASSES = 9


def alfworld_engine(workload: Workload) -> Timing:
    warm_up, *episodes = expert_episodes(workload.alfworld(), workload.size.games + 1)
    with closing(workload.alfworld(engine="official", simulators=1)) as official:
        _replay(official, [warm_up])
        theirs, expected = _replay(official, episodes)
    passes = [_replay(workload.alfworld(), episodes) for _ in range(_PASSES)]
    if passes[0][1] != expected:
        raise RatchetError("The two engines differ on these games. `ratchet env compare-alfworld` shows where.")
    ours = Side(median(side.seconds for side, _ in passes), passes[0][0].work)
    return Timing(
        f"{len(episodes)} expert episodes, each with the loading of its game", workload.data.origin, ours, theirs
    )


def _replay(env: Environment, episodes: Sequence[tuple[Task, Demonstration]]) -> tuple[Side, list[Observation]]:
    side, seen = Side(), []
    for task, demonstration in episodes:
        with side.timed(), env.start(task) as session:
            seen += [session.observation, *map(session.step, demonstration.actions)]
        side.count(episodes=1, steps=len(demonstration.actions), wins=seen[-1].success)
    return side, seen


def scienceworld_step(workload: Workload) -> Timing:
    from scienceworld import ScienceWorldEnv

    size, settings = workload.size, ScienceworldSettings(simulators=1)
    Scienceworld.check_installed(settings)
    names = task_names()[:: len(task_names()) // size.science_tasks]
    with closing(Scienceworld(settings, workload.data)) as env, closing(ScienceWorldEnv()) as stock:
        # The first round warms up both JVMs. No variation is played twice, so Ratchet's cache gives no advantage.
        for variation in (0, 1):
            ours, theirs = Side(), Side()
            for name in names:
                stock.load(name, variation, SIMPLIFICATION, generateGoldPath=True)
                actions = stock.get_gold_action_sequence()[: size.science_steps]
                stock.reset()
                with theirs.timed():
                    points = [stock.step(action)[3]["score"] for action in actions]
                with env.start(Task(f"{name}:{variation}", name)) as session, ours.timed():
                    scores = [session.step(action).score for action in actions]
                theirs.count(steps=len(points), points=max(points[-1], 0))
                ours.count(steps=len(scores), points=round(100 * scores[-1]))
    measured = f"up to {size.science_steps} steps of the gold paths of {len(names)} tasks, without loading"
    # The stock JVM orders identical objects at random, so an action there sometimes picks a different one.
    return Timing(measured, "official", ours, theirs, tolerance=0.2)
