"""A task that is in two splits under different ids is found by its content."""

import shutil

import pytest

from ratchet.envs.copied_tasks import copied_tasks
from ratchet.envs.wrapper import EnvironmentWrapper
from ratchet.storage.files import read_json, write_json, write_jsonl


def write_questions(folder, **files):
    write_jsonl(folder / "corpus.jsonl", [{"id": 1, "contents": "Canal\nInes dug it."}])
    for name, questions in files.items():
        write_jsonl(folder / f"{name}.jsonl", [{"question": question, "answer": "x"} for question in questions])
    return folder


@pytest.mark.parametrize("name", ["searchqa", "deepsearch"])
def test_copied_questions_are_found_and_can_be_dropped(open_env, tmp_path, name):
    write_questions(
        tmp_path,
        train=["Who dug the canal?", "What is 2+2?", "Is 1.5 large?"],
        val=["运河有多长\uff1f"],
        test=[" WHO dug  the canal", "What is 2-2?", "Is 15 large?", "运河有多长?"],
    )
    expected = {"questions/test/0": "questions/train/0", "questions/test/3": "questions/val/0"}
    assert copied_tasks(EnvironmentWrapper(open_env(name, tmp_path))) == expected
    env = open_env(name, tmp_path, drop_copies=True)
    assert (copied_tasks(env), len(env.all_tasks("train")), len(env.all_tasks("test"))) == ({}, 2, 4)


def test_holding_out_validation_questions_never_parts_two_copies(open_env, tmp_path):
    env = open_env("searchqa", write_questions(tmp_path, train=[f"Where is lock {n % 60}?" for n in range(180)]))
    assert env.all_tasks("validation")
    assert copied_tasks(env) == {}


def test_a_game_that_was_copied_under_another_name(open_env, samples, tmp_path):
    game, other = map(read_json, sorted((samples / "alfworld").rglob("game.tw-pddl"))[:2])
    renamed = game | {"pddl_problem": game["pddl_problem"].replace("(problem sample)", "(problem  mine)")}
    for place, content in (("train/a/1", game), ("valid_seen/b/1", renamed), ("valid_seen/b/2", other)):
        write_json(tmp_path / place / "game.tw-pddl", content)
    assert copied_tasks(open_env("alfworld", tmp_path)) == {"valid_seen/b/1": "train/a/1"}


def test_a_shopping_goal_that_was_copied(open_env, samples, tmp_path):
    goals = shutil.copytree(samples / "webshop", tmp_path / "shop") / "goals.jsonl"
    lines = goals.read_text().splitlines(keepends=True)[:1500]
    goals.write_text("".join([*lines, lines[7]]))
    assert copied_tasks(open_env("webshop", goals.parent)) == {"7": "1500"}


@pytest.mark.parametrize("name", ["searchqa", "webshop"])
def test_the_official_data_has_no_copies(open_env, official, name):
    assert copied_tasks(open_env(name, official(name))) == {}
