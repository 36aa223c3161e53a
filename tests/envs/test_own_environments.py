import json
import os
import random
import subprocess
import sys
import threading
from typing import ClassVar

import gymnasium
import pytest

from examples.colour_doors import ColourDoors, Hallway
from ratchet.common.errors import RatchetError
from ratchet.envs import Expert, Observation, Task
from ratchet.envs.conformance import conformance_problems, overlap_warnings
from ratchet.envs.registry import environment_class
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from ratchet.training.loop import run_step
from ratchet.training.own_demonstrations import load_own
from tests.helpers import REPOSITORY, doors, ratchet, stage_of


def test_the_worked_example_is_short_and_conforms():
    assert len((REPOSITORY / "examples" / "colour_doors.py").read_text().splitlines()) < 60
    assert conformance_problems(doors()) == []


@pytest.mark.parametrize("name", ["alfworld", "webshop", "searchqa", "deepsearch"])
def test_the_built_in_environments_conform(open_env, name):
    assert conformance_problems(open_env(name)) == []


class Leaky(ColourDoors):
    def all_tasks(self, split):
        return [Task("1", "doors")]


def stepping(step):
    session = type("Broken", (Hallway,), {"step": step})
    return type("Env", (ColourDoors,), {"start": lambda self, task: session(task)})


def showing(text, score=0.0):
    def step(self, action):
        self.observation = Observation(text(self), ("wait",), score)
        return self.observation

    return stepping(step)


class Shared(ColourDoors):
    def start(env, task):
        env.steps = []
        return showing(lambda _: env.steps.append(1) or str(len(env.steps))).start(env, task)


@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        (Leaky, "in both the train and the validation"),
        (stepping(lambda self, action: Observation("", ())), "also set `self.observation`"),
        (showing(lambda _: "", score=50), "not between 0 and 1"),
        (showing(lambda _: str(random.random())), "other observations the second time"),
        (Shared, "disturb each other"),
    ],
)
def test_the_conformance_check_finds(broken, problem):
    assert any(problem in found for found in conformance_problems(doors(broken)))


def test_the_command_names_the_line_on_which_a_one_turn_episode_fails_on_free_text(workspace):
    (workspace.root / "brief.py").write_text(
        "from colour_doors import *\n"
        "class Once(Hallway):\n    def step(self, action):\n"
        "        return super().step(ACTIONS[ACTIONS.index(action) or 1])\n"
        "class Brief(ColourDoors):\n    def start(self, task): return Once(task)\n"
    )
    said = ratchet("env", "check", "brief:Brief", cwd=workspace.root, expect=2).stderr
    assert ('brief.py", line 4, in step' in said, "ValueError" in said, said.count("File ")) == (True, True, 1)
    assert "params.yaml" not in ratchet("env", "check", "brief:Typo", cwd=workspace.root, expect=2).stderr


@pytest.mark.parametrize("hangs", [False, True])
def test_an_expert_that_has_no_answer_or_never_gives_one_loses_one_episode(hangs):
    released = threading.Event()

    class Silent(Expert):
        def advise(self, goal, history, observation):
            if hangs:
                released.wait()

    class Patchy(ColourDoors):
        def expert(self, task):
            return Silent() if task.id == "5" else super().expert(task)

    collected = demonstrations.collect(doors(Patchy, expert_seconds=1))
    released.set()
    assert {one.task for one in collected} == {str(n) for n in range(200)} - {"5"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"task": 250, "actions": ["open red"]}', "not a training task"),
        ('{"task": 1, "actions": ["read note"]}', "does not win"),
        ('{"task": 1, "actions": ["open red", "open blue"]}', "over before action 2"),
        ('{"task": 1, "actions": ["a", "b"], "reasons": ["c"]}', "line 1: 2 actions need as many reasons"),
        ('{"version": 2, "task": 1, "actions": ["a"]}', "line 1: version"),
        ("", "holds no demonstrations"),
    ],
)
def test_a_users_bad_demonstration_is_named(tmp_path, line, message):
    (tmp_path / "own.jsonl").write_text(line)
    with pytest.raises(RatchetError, match=message):
        load_own(doors(), tmp_path / "own.jsonl")


@pytest.mark.parametrize("indent", [None, 2])
def test_demonstrations_saved_as_one_json_list_read_as_jsonl_does(tmp_path, indent):
    made = demonstrations.collect(doors(train_tasks=3))
    rows = [one.model_dump() for one in made]
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "own.json").write_text(json.dumps(rows, indent=indent))
    assert [load_own(doors(), tmp_path / name).kept for name in ("own.json", "own.jsonl")] == [made, made]


def test_the_check_warns_of_tasks_that_repeat_under_other_ids_but_not_of_hidden_state():
    class Numbered(ColourDoors):
        def start(self, task):
            session = Hallway(task)
            session.goal = f"Leave hall {int(task.id) % 340}."
            return session

    assert "10 of 100 test tasks start like a train task" in next(overlap_warnings(doors(Numbered)))
    assert list(overlap_warnings(doors())) == []


def test_an_entry_point_names_an_environment(tmp_path, monkeypatch):
    (info := tmp_path / "doors-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: doors\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ratchet.environments]\ndoors = examples.colour_doors:ColourDoors\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert environment_class("doors") is ColourDoors


class Echo(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz ")
    WORDS: ClassVar = ["red", "green", "blue"]

    def __init__(self, prize=1):
        self.prize = prize

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.word = self.WORDS[self.np_random.integers(3)]
        return f"say {self.word}", {"admissible_actions": self.WORDS}

    def step(self, action):
        return "over", self.prize * (action == self.word), True, False, {}


gymnasium.register("Echo-v0", Echo)


def test_a_gymnasium_environment_is_trained_on(open_env, tmp_path, policy):
    env = open_env("gym:Echo-v0", tmp_path, options={"prize": 5})
    assert conformance_problems(env) == []
    stage = stage_of(policy, env, group_size=4)
    history = [run_step([stage], number) for number in range(25)]
    assert history[-1]["reward"] == 5 * history[-1]["success"]
    assert evaluate(stage.agent, env, "test", 0.4, 0).success > 0.9


@pytest.mark.parametrize(("name", "message"), [("gym:CartPole-v1", "needs text"), ("gym:Nowhere-v0", "Cannot make")])
def test_a_gymnasium_environment_that_cannot_be_used(open_env, tmp_path, name, message):
    with pytest.raises(RatchetError, match=message):
        open_env(name, tmp_path)


MINESWEEPER = r"""
from itertools import product
from ratchet.cli.play import opened_environment

with opened_environment("gem:game:Minesweeper-v0-easy", None) as env:
    sessions = [env.start(env.find_task("0")) for _ in range(2)]
    assert len({session.step(r"\boxed{reveal 0 0}").text for session in sessions}) == 1
    grid = sessions[0]._inner._game.grid
    mines = [(row, column) for row, column in product(range(5), repeat=2) if grid[row][column] == -1]
    safe = [("reveal", *cell) for cell in product(range(5), repeat=2) if cell not in mines]
    # Both collect the full reward. One flags the mines and wins, and the other then steps on a mine.
    plans = [[*(("flag", *mine) for mine in mines), *safe], [*safe, ("reveal", *mines[0])]]
    for session, plan in zip(sessions, plans):
        for verb, row, column in plan:
            if not session._inner._game.revealed[row][column]:
                session.step(r"\boxed{%s %d %d}" % (verb, row, column))
        assert session.observation.done and session.observation.score > 0.999
        print(session.observation.success)
"""


@pytest.mark.slow
def test_a_real_gem_environment(tmp_path):
    # Apart from the lock, since its maths environments pin a parser that conflicts with DVC's.
    install = [os.environ.get("UV", "uv"), "pip", "install", "--quiet", "--no-config", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path / "gem", "gem-llm==0.1.0"], check=True)
    name, path = "gem:game:GuessTheNumber-v0-easy", {"PYTHONPATH": str(tmp_path / "gem"), "HOME": str(tmp_path)}
    # Otherwise each of the five starts below could compile GEM's dependencies again.
    path["PYTHONDONTWRITEBYTECODE"] = ""
    assert "conforms" in ratchet("env", "check", name, cwd=tmp_path, env=path).stdout
    endings = [
        ratchet("play", name, 0, cwd=tmp_path, env=path, stdin="".join(f"\\boxed{{{n}}}\n" for n in guesses)).stdout
        for guesses in ((1, 2, 3, 4), (5, 6, 7, 8), (9, 10))
    ]
    assert sum("You won" in ending for ending in endings) == 1
    played = subprocess.run(
        [sys.executable, "-c", MINESWEEPER], cwd=tmp_path, env=os.environ | path, capture_output=True
    )
    assert played.stdout.split() == [b"True", b"False"], played.stderr
