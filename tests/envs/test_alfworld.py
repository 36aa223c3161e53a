import json
import os
from collections import defaultdict

import psutil
import pytest

from ratchet.common.errors import RatchetError
from ratchet.envs import Task
from ratchet.envs.alfworld.expert import AlfworldExpert
from ratchet.envs.alfworld.importing import import_games
from ratchet.envs.base import SPLITS
from ratchet.envs.data import DataFolder
from ratchet.storage.files import write_jsonl
from ratchet.training import demonstrations
from ratchet.training.own_demonstrations import load_own


def changed_game(env, tmp_path, key, old, new):
    game = json.loads(env.game_file(env.tasks("train")[0]).read_text())
    assert old in game[key]
    (tmp_path / "game.tw-pddl").write_text(json.dumps(game | {key: game[key].replace(old, new)}))
    return env.find_task(str(tmp_path / "game.tw-pddl"))


def test_the_sample_has_all_six_types_and_the_expert_wins_them(open_env):
    env = open_env("alfworld", train_tasks=100)
    tasks = env.tasks("test")
    assert len({task.type for task in tasks}) == 6
    assert {env.subset(task) for task in tasks} == {"seen", "unseen"}
    assert all(demonstrations.record(env, task) for task in tasks)


def test_task_types_narrow_every_split_and_a_misspelt_one_is_refused(open_env):
    env = open_env("alfworld", task_types=["look_at_obj_in_light"])
    assert [{task.type for task in env.tasks(split)} for split in SPLITS] == [{"look_at_obj_in_light"}] * 3
    with pytest.raises(ValueError, match="'look' is not one of pick_and_place_simple"):
        open_env("alfworld", task_types=["look"])


def test_the_official_splits_and_the_experts_record(open_env, official):
    env = open_env("alfworld", official("alfworld"))
    assert [len(env.all_tasks(split)) for split in SPLITS] == [3553, 200, 274]
    for random_actions, least in ((0, 0.99), (8, 0.95)):
        wins = [demonstrations.record(env, task, random_actions) is not None for task in env.tasks("test")]
        assert sum(wins) / len(wins) >= least


def test_third_party_recordings_win_on_the_fast_engine(open_env, official):
    env = open_env("alfworld", official("alfworld"), max_turns=200)
    lines = (official("alfworld") / "expert_actions_train.jsonl").read_text().splitlines()[::20]
    problems = [
        demonstrations.replay(
            env, Task(row["game"], ""), demonstrations.Demonstration(task="", actions=row["actions"])
        ).problem
        for row in map(json.loads, lines)
    ]
    assert problems.count(None) / len(problems) > 0.97


def test_the_expert_sees_only_text_so_it_searches(open_env):
    env = open_env("alfworld", train_tasks=100)
    assert isinstance(env.expert(env.tasks("train")[0]), AlfworldExpert)
    reasons = [demonstrations.record(env, task).reasons for task in env.tasks("train")[:30]]
    assert any(sum("I have not checked" in reason for reason in episode) > 3 for episode in reasons)


def test_the_expert_puts_down_a_wrong_thing_and_goes_on_to_win(open_env):
    env, tried = open_env("alfworld", train_tasks=100), 0
    for task in env.tasks("test")[:30]:
        session, expert, history = env.start(task), env.expert(task), []

        def act(action, session=session, history=history):
            history.append((session.observation, action))
            session.step(action)

        act("go to shelf 1")
        wrong = [
            one for one in session.observation.actions if one.startswith("take") and one.split()[1] not in session.goal
        ]
        if wrong:
            tried += 1
            act(wrong[0])
            assert expert.advise(session.goal, history, session.observation).action.startswith("move")
            while not session.observation.done and len(history) < 50:
                act(expert.advise(session.goal, history, session.observation).action)
            assert session.observation.success
    assert tried > 5


def test_many_resets_leak_nothing_and_episodes_at_once_play_as_alone(open_env):
    env = open_env("alfworld", train_tasks=50)
    task = env.tasks("train")[0]
    actions = demonstrations.record(env, task).actions
    alone = list(map(env.start(task).step, actions))
    together, seen = [env.start(task) for _ in range(8)], defaultdict(list)
    for action in actions:
        for session in together:
            seen[id(session)].append(session.step(action))
    assert list(seen.values()) == [alone] * 8

    process, tasks = psutil.Process(os.getpid()), env.all_tasks("train")
    for task in tasks[:300]:
        env.start(task)
    memory, handles = process.memory_info().rss, process.num_fds()
    for task in tasks[300:800]:
        env.start(task)
    assert process.num_fds() <= handles
    assert process.memory_info().rss - memory < 15e6


def test_a_demonstration_in_the_other_grammar_is_translated_and_one_in_neither_is_caught(open_env, tmp_path):
    env = open_env("alfworld", train_tasks=50)
    good = demonstrations.record(env, next(task for task in env.tasks("train") if task.type == "pick_and_place_simple"))
    old = good.actions[-1].replace("move", "put").replace(" to ", " in/on ")
    write_jsonl(tmp_path / "own.jsonl", [{"task": good.task, "actions": [*good.actions[:-1], old]}])
    assert load_own(env, tmp_path / "own.jsonl").kept[0].actions == good.actions
    old = old.replace("put", "drop")
    write_jsonl(tmp_path / "own.jsonl", [good, {"task": good.task, "actions": [*good.actions[:-1], old]}])
    with pytest.raises(RatchetError, match=f"1 of the .*\n.*'{old}', had no effect .*'{good.actions[-1]}'"):
        load_own(env, tmp_path / "own.jsonl")


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        ("pddl_domain", "(not (holdsAny ?a))", ""),
        ("grammar", "You pick up", "You grab"),
        ("pddl_problem", "(:goal (exists", "(:goal (forall"),
    ],
)
def test_unknown_rules_are_refused_with_a_pointer_to_the_official_engine(open_env, tmp_path, key, old, new):
    env = open_env("alfworld")
    with pytest.raises(RatchetError, match="engine: official"):
        env.start(changed_game(env, tmp_path, key, old, new))


def test_comments_and_line_ends_are_not_other_rules(open_env, tmp_path):
    env = open_env("alfworld")
    task = changed_game(env, tmp_path, "pddl_domain", "\n", " ; a remark\r\n")
    assert env.start(task).observation == env.start(env.tasks("train")[0]).observation


def test_import_keeps_what_the_official_loader_keeps(open_env, tmp_path, store):
    env = open_env("alfworld")
    game = json.loads(env.game_file(env.tasks("train")[0]).read_text())
    names = [
        "train/a",
        "train/b-Sliced",
        "train/c_movable",
        "train/unsolvable",
        "valid_train/d",
        "valid_seen/odd",
        "valid_seen/e",
    ]
    for name in names:
        (folder := tmp_path / "download" / "json_2.1.1" / name / "trial").mkdir(parents=True)
        (folder / "game.tw-pddl").write_text(
            json.dumps(game | {"solvable": "unsolvable" not in name} | ({"grammar": ""} if "odd" in name else {})),
            "utf-8-sig",
        )
    summary = import_games(tmp_path / "download", DataFolder(tmp_path / "copy", "official", store))
    assert (
        summary
        == "1 train, 1 validation, 2 test games; 1 have rules that only `envs.alfworld.engine: official` can play; "
        "3 unsolvable, sliced or movable ones are left out, as in ALFWorld itself"
    )
