import json
import shutil

import pytest

from ratchet.common.errors import RatchetError
from ratchet.envs.base import SPLITS
from ratchet.envs.bm25 import stored_length, terms
from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.pinning import pin
from ratchet.envs.webshop.reward import purchase_reward
from ratchet.envs.webshop.wording import queries
from ratchet.training import demonstrations
from tests.helpers import ratchet


@pytest.fixture
def recorded(official):
    return lambda name: [json.loads(line) for line in (official("webshop") / name).read_text().splitlines()]


@pytest.fixture
def env(open_env, official):
    return open_env("webshop", official("webshop"))


def test_every_recorded_reward(env, recorded):
    rows, shop = recorded("oracle/rewards.jsonl"), env.shop
    goals = [shop.goal("synthetic", row["goal_index"]) for row in rows]
    rewards = [
        purchase_reward(goal, shop.product(goal.asin), shop.product(row["asin"]), row["options"].values())
        for goal, row in zip(goals, rows, strict=True)
    ]
    assert len(rows) == 900
    assert rewards == [row["reward"] for row in rows]


def test_the_top_search_hit(env, recorded):
    rows = recorded("oracle/search.jsonl")
    same = [env.shop.search(row["query"])[:1] == tuple(asin for asin, _ in row["hits"][:1]) for row in rows]
    assert sum(same) / len(rows) >= 0.99


def test_every_recorded_page_given_the_same_ranking(open_env, official, recorded):
    envs = {mode: open_env("webshop", official("webshop"), pages=mode) for mode in ("text", "text_rich")}
    steps = 0
    for episode in recorded("oracle/episodes.jsonl"):
        env = envs[episode["mode"]]
        session = env.start(env.find_task(str(episode["goal_index"])))
        assert session.observation.text == episode["observation"]
        for step in episode["steps"]:
            text, clickables = step["observation"], step["available"]["clickables"]
            if "(Total results: " in text:
                number, total = (
                    int(text.partition(words)[2].split()[0].strip(")")) for words in ("Page ", "Total results: ")
                )
                shown = [label.upper() for label in clickables if label not in ("back to search", "next >", "< prev")]
                ranking = ([None] * 10 * (number - 1) + shown + [None] * total)[:total]
                env.shop.search = lambda query, ranking=ranking: ranking
            seen = session.step(step["action"])
            expected = ["search[<query>]"] if clickables == ["search"] else [f"click[{label}]" for label in clickables]
            assert (seen.text, list(seen.actions), seen.score, seen.done) == (
                text,
                expected,
                step["reward"],
                step["done"],
            )
            steps += 1
    assert steps == 556


def test_goals_are_made_and_shuffled_as_in_the_original(official, recorded, tmp_path):
    shutil.copytree(official("webshop"), tmp_path / "shop", ignore=shutil.ignore_patterns("goals.jsonl", "oracle"))
    pin(tmp_path / "shop")
    made = [json.loads(line) for line in (tmp_path / "shop" / "goals.jsonl").read_text().splitlines()]
    prices = json.loads((tmp_path / "shop" / "prices.json").read_text())

    def without_budget(goal):
        return (
            goal["asin"],
            goal["instruction_text"].partition(", and price")[0],
            goal["attributes"],
            goal["goal_options"],
        )

    assert list(map(without_budget, made)) == list(map(without_budget, recorded("goals.jsonl")))
    assert all(10 < goal["price_upper"] - prices[goal["asin"]] <= 40 for goal in made if prices[goal["asin"]] < 900)


def test_the_two_splits(env, open_env, official):
    assert [task.id for task in env.all_tasks("test")] == [str(number) for number in range(500)]
    assert [len(env.all_tasks(split)) for split in SPLITS] == [5410, 1000, 500]

    by_product = open_env("webshop", official("webshop"), split="product")
    products = [
        {env.shop.goal("synthetic", int(task.id)).asin for task in by_product.all_tasks(split)} for split in SPLITS
    ]
    assert all(products)
    assert sum(map(len, products)) == len(set().union(*products)) == 415


def test_human_goals(open_env, official):
    env = open_env("webshop", official("webshop"), goals="human")
    goals = [env.start(task).goal for task in env.all_tasks("test")]
    assert len(goals) == 13
    assert any(goal.startswith("i need a 120 ml hair mask treatment, and price lower than") for goal in goals)
    assert sum(demonstrations.record(env, task) is not None for task in env.all_tasks("test")) >= 8


def test_a_task_is_the_same_in_two_processes(open_env, samples, tmp_path):
    env = open_env("webshop")
    actions = demonstrations.record(env, env.find_task("3")).actions
    outputs = [
        ratchet(
            *("play", "webshop", "3", "--json", "--data", samples / "webshop"),
            cwd=tmp_path,
            stdin="\n".join(actions),
            env={"PYTHONHASHSEED": seed},
        ).stdout
        for seed in "12"
    ]
    assert outputs[0] == outputs[1]
    assert json.loads(outputs[0].splitlines()[-1])["score"] == 1


def test_going_back_clears_the_options_and_a_partial_purchase_is_no_success(open_env):
    env = open_env("webshop")
    task = env.tasks("test")[0]
    *choosing, buy = demonstrations.record(env, task).actions
    session = env.start(task)
    opening = next(action for action in choosing if action.startswith("click[s0"))
    for action in (*choosing, "click[< prev]", opening, buy):
        final = session.step(action)
    assert (final.done, final.success, 0 < final.score < 1, env.reward(final)) == (True, False, True, 0)


def test_queries_come_from_the_instruction_alone():
    assert queries(
        "Find me soft rugs with easy clean with color: red, and size: 2: 3, and price lower than 30.00 dollars"
    ) == {
        "all": "soft rugs with easy clean with color: red, and size: 2: 3",
        "product": "soft rugs with easy clean",
        "subject": "soft rugs",
    }


def test_the_analyser_follows_lucene():
    assert terms("The men's easy-assembly 3.5 shelves") == ["men", "easi", "assembl", "3.5", "shelv"]
    assert [stored_length(length) for length in (23, 39, 41, 100)] == [23, 39, 40, 96]


def test_a_failed_import_names_the_file_and_keeps_the_data_that_was_there(workspace, samples, tmp_path):
    source = shutil.copytree(samples / "webshop", tmp_path / "shop")
    products = source / catalogue.PRODUCTS[0]
    products.write_text(products.read_text(), encoding="utf-8-sig")
    summary = workspace.import_data("webshop", source)
    imported = (workspace.raw_data / "official" / "webshop" / products.name).read_bytes()
    assert "synthetic and 0 human goals" in summary

    products.write_bytes(imported[:9000])
    with pytest.raises(RatchetError, match=f"{products} is not complete"):
        workspace.import_data("webshop", source)
    assert (workspace.raw_data / "official" / "webshop" / products.name).read_bytes() == imported


def test_a_missing_description_is_empty_and_a_missing_title_is_named(samples, tmp_path):
    record = json.loads((samples / "webshop" / catalogue.PRODUCTS[0]).read_text())[0]
    products = [
        record | {"full_description": None},
        record,
        record | {"asin": "nan"},
        record | {"asin": "B", "name": None},
    ]
    (tmp_path / catalogue.PRODUCTS[0]).write_text(json.dumps(products))
    reading = catalogue.read_products(tmp_path)
    assert next(reading).description == ""
    with pytest.raises(RatchetError, match=r"product 4: .*'name' is not text"):
        next(reading)
