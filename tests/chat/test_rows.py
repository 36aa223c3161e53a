"""Rows from every kind of file, their splits, and the built-in rewards."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from ratchet.common.errors import RatchetError
from ratchet.envs.base import SPLITS
from ratchet.envs.chat.rewards import BUILT_IN_REWARDS
from ratchet.training.demonstrations import collect
from tests.chat.scripted import SUMS, played, write_rows

MANY = [{"prompt": f"Say {n}.", "answer": str(n)} for n in range(1000)]


def splits(env):
    return {split: [env.goal_of_task(task) for task in env.all_tasks(split)] for split in SPLITS}


def test_every_kind_of_file_gives_the_same_tasks(chat_env, tmp_path):
    (tmp_path / "list.json").write_text(json.dumps(SUMS, indent=2), encoding="utf-8-sig")
    write_rows(tmp_path / "lines.json", SUMS)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(SUMS), tmp_path / "table.parquet")
    with (tmp_path / "sheet.CSV").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([[" ID", "Prompt ", "ANSWER"], *(row.values() for row in SUMS)])
    expected = splits(chat_env())
    for name in ("list.json", "lines.json", "table.parquet", "sheet.CSV"):
        env = chat_env(rows=None, file=name, reward="number")
        assert splits(env) == expected
        assert played(env, ["It is 4."]).success


def test_a_row_keeps_its_split_when_others_are_added_or_reordered(chat_env):
    few, all_of_them = splits(chat_env(rows=MANY[:300])), splits(chat_env(rows=MANY[::-1]))
    assert all(set(few[split]) < set(all_of_them[split]) for split in SPLITS)
    assert [round(len(all_of_them[split]), -2) for split in SPLITS] == [800, 100, 100]


def test_the_way_that_accents_are_encoded_changes_no_id_or_split(chat_env):
    composed, apart = ([row | {"prompt": accent + row["prompt"]} for row in MANY[:50]] for accent in ("é", "e\u0301"))
    assert chat_env(rows=composed).all_tasks("test") == chat_env(rows=apart).all_tasks("test")


def test_three_rows_fill_three_splits_and_one_question_stays_in_one(chat_env):
    assert [len(part) for part in splits(chat_env(rows=MANY[:3])).values()] == [1, 1, 1]
    twice = splits(chat_env(rows=[row | {"id": f"{copy}{n}"} for n, row in enumerate(MANY) for copy in "ab"]))
    assert not set(twice["train"]) & {*twice["validation"], *twice["test"]}


def test_rows_that_differ_only_in_hidden_columns_are_divided(chat_env):
    rows = [{"prompt": f"Guess {n % 4}.", "secret": n} for n in range(100)]
    env = chat_env(rows=rows, code="def won(row, messages): return 0", reward="own:won")
    assert sum(sizes := [len(env.all_tasks(split)) for split in SPLITS]) == 100
    assert sizes[0] > 70 and min(sizes) > 1


def test_ids_and_splits_that_mean_something_else_can_be_ignored(chat_env):
    rows = [row | {"id": 0, "split": "algebra"} for row in MANY[:50]]
    assert splits(chat_env(rows=rows, columns={"id": None, "split": None})) == splits(
        chat_env(rows=rows[::-1], columns={"id": None, "split": None})
    )


def test_conversations_that_begin_alike_are_divided_by_all_that_they_ask_and_none_is_in_two_splits(chat_env):
    def row(number, **more):
        texts = [f"Rules {number % 3}.", "OK", f"Task {number}.", "Done."]
        return {
            "messages": [{"role": ("user", "assistant")[n % 2], "content": one} for n, one in enumerate(texts)],
            **more,
        }

    env = chat_env("conversations", [*map(row, range(300)), row(0, split="test", source="other")])
    sizes = [len(env.all_tasks(split)) for split in SPLITS]
    assert (sum(sizes), sizes[2], 15 < sizes[1] < 45) == (300, 1, True)


def test_named_splits_hold_and_a_copy_of_a_test_row_is_not_trained_on(chat_env):
    rows = [row | {"Part": "Test " if n < 5 else "train"} for n, row in enumerate(MANY[:100])]
    env = chat_env(rows=[*rows, MANY[0] | {"Part": "train", "source": "web"}, rows[50]], columns={"split": "part"})
    found = splits(env)
    assert sorted(found["test"]) == [f"Say {n}." for n in range(5)]
    assert found["validation"]
    assert sorted(found["train"] + found["validation"]) == sorted(row["prompt"] for row in MANY[5:100])
    assert env.data_notes() == ["Rows that are left out, since they repeat another or a held-out task: 2."]


def test_files_in_a_folder_are_named_after_their_splits(chat_env, tmp_path):
    (tmp_path / "parts").mkdir()
    for name, rows in (("train-00000", MANY[:6]), ("sums_dev", MANY[6:8]), ("test", MANY[8:9])):
        write_rows(tmp_path / "parts" / f"{name}.jsonl", rows)
    assert [len(part) for part in splits(chat_env(rows=None, file="parts")).values()] == [6, 2, 1]


def test_a_reward_gets_the_row_under_both_names_and_the_conversation(chat_env):
    code = "seen = []\ndef judged(row, messages):\n    seen.append((row, messages))\n    return 0.25"
    asked = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    rows = [{"id": n, "Question": asked, "Level": n} for n in range(3)]
    env = chat_env(rows=rows, code=code, reward="own:judged", columns={"prompt": "question"}, system="Be kind.")
    episode = played(env, ["<think>Well.</think> Hello."], task="1")
    assert (episode.score, episode.reward, episode.success) == (0.25, 2.5, False)
    assert env.module.seen == [
        (
            rows[1] | {"prompt": asked},
            [
                {"role": "system", "content": "Be kind."},
                {"role": "user", "content": "Hi"},
                {"role": "assistant", "content": "Hello.", "reasoning_content": "Well."},
            ],
        )
    ]


@pytest.mark.parametrize("reward", ["None", "2", "float('nan')", "'good'"])
def test_a_reward_that_is_no_number_from_0_to_1_stops_the_run(chat_env, reward):
    env = chat_env(code=f"async def judged(row, messages): return {reward}", reward="own:judged")
    with pytest.raises(RatchetError, match=r"between 0 and 1|from 0 to 1"):
        played(env, ["4"])


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"question": "Why?"}], {}, r'line 1: it has no prompt, only the columns \[.question.\].*\{"prompt": "What'),
        ([{"messages": []}], {}, "use: conversations"),
        ([{"q": "Why?"}], {"columns": {"prompt": "question"}}, "columns.prompt is 'question', and the row has"),
        ([{"prompt": "Why?", "solution": "So."}], {}, "no text or number as its answer.*columns: {answer: solution}"),
        ([{"prompt": "Half of 3?", "answer": "1,5"}], {"reward": "number"}, "'1,5' is not one number"),
        ([SUMS[0], SUMS[1] | {"id": "s0"}], {}, "line 2: its id 's0' is also that of .*line 1"),
        ([SUMS[0] | {"split": "holdout"}], {}, "its split is 'holdout'"),
        ([{"prompt": [{"role": "assistant", "content": "Hi"}]}], {}, "ends with the assistant's message"),
        ([{"prompt": [{"role": "user", "content": [{"type": "image"}]}]}], {}, "takes only text"),
        (SUMS, {"columns": {"answer": "soluton"}}, "columns.answer is 'soluton', and the rows have"),
        ([{"prompt": "?", "answer": 4, "choices": [2, 3, 4]}], {"reward": "choice"}, "4 is no index into its choices"),
        ([{"prompt": "?", "answer": "(7)"}], {"reward": "number"}, "is not one number"),
        ([{"prompt": "?", "answer": "7-"}], {"reward": "number"}, "is not one number"),
        ([{"prompt": "?", "answer": "#DIV/0!"}], {}, "a spreadsheet's error"),
        ([], {}, "holds no rows"),
        (None, {}, "give exactly one of file, hub, reasoning_gym"),
        (SUMS, {"reward": "exactly"}, "exact, contains, number, choice or module:function"),
        (SUMS, {"reward": "own:gone"}, "Cannot import the function"),
        (SUMS, {"reward": "own:one", "code": "def one(row): pass"}, r"must take the arguments \(row, messages\)"),
    ],
)
def test_what_is_in_the_wrong_form_is_refused_with_the_right_one(chat_env, rows, settings, message):
    with pytest.raises(RatchetError, match=message):
        chat_env(rows=rows, **settings)


COLOURS = {"choices": ["red", "green", "A deep blue"]}


@pytest.mark.parametrize(
    ("reward", "row", "right", "wrong"),
    [
        ("exact", {"answer": "New York"}, [" new  york.", r"It is \boxed{New York}"], ["It is New York", ""]),
        ("exact", {"answer": ["a", 7.0]}, ["A", "7"], ["a 7"]),
        ("contains", {"answer": "cat"}, ["A Cat!", "cat"], ["catalogue", "scat"]),
        ("contains", {"answer": 5}, ["It is 5.", "(5)"], ["15", "5.2", "0.5", "-5"]),
        ("contains", {"answer": "東京"}, ["首都は東京です"], ["京都"]),
        (
            "number",
            {"answer": "3 + 4 = 7\n#### 1,200"},
            ["First 3, then $1200.00.", r"\boxed{1{,}200} of 5"],
            ["-1200"],
        ),
        ("number", {"answer": -0.75}, ["-3/4", "−.75", r"-\frac{3}{4}", "-7.5e-1"], ["0.75", "1-0.75", "none"]),
        ("number", {"answer": "-3/4"}, [r"\boxed{\frac{-3}{4}}"], ["4"]),
        ("number", {"answer": 3}, ["It is 3 m^2.", r"3^\circ", "2^2 - 1 = 3"], [r"\boxed{2\sqrt{3}}", "2^3", r"3\pi"]),
        ("number", {"answer": 10000}, [r"\boxed{10\,000}", r"\$10,\!000"], ["10"]),
        ("choice", {"answer": "B"}, ["The answer is B because it is.", "The answer is B. Not option A."], ["Option C"]),
        ("choice", {"answer": "3", "choices": "[2, 3]"}, ["B", "3"], ["A"]),
        ("number", {"answer": 10**9}, ["1000000000"], ["1000000001", "1" * 5000]),
        ("choice", {"answer": "b"}, ["B", "(b)", "B. green", "So the answer is **B**."], ["A", "Because", "B or C"]),
        ("choice", {"answer": 1, **COLOURS}, ["B", "Green."], ["A", "1", "red"]),
        ("choice", {"answer": "red", **COLOURS}, ["A", "Answer: A"], ["A deep blue", "The answer is A deep blue"]),
    ],
)
def test_built_in_rewards(reward, row, right, wrong):
    scores = [BUILT_IN_REWARDS[reward].score(row, reply) for reply in (*right, *wrong)]
    assert scores == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize("column", ["choices", "Choices "])
def test_choices_are_listed_and_the_answer_is_the_demonstration(chat_env, column):
    rows = [{"prompt": f"Colour {n}?", "answer": 1, column: COLOURS["choices"]} for n in range(3)]
    env = chat_env(rows=rows, reward="choice")
    [shown] = collect(env)
    assert env.goal_of_task(env.find_task(shown.task)).endswith("?\nA. red\nB. green\nC. A deep blue")
    assert shown.actions == ("B",)
    assert not collect(chat_env(imitate_answers=False))


@pytest.mark.slow
def test_hugging_face_datasets(chat_env, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    parts = {"train_sft": SUMS[:20], "test": SUMS[20:], "unsupervised": SUMS[:1]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in parts.items()})
    saved.save_to_disk(tmp_path / "saved")
    saved["train_sft"].to_parquet(tmp_path / "repository" / "train.parquet")
    saved["test"].to_parquet(tmp_path / "repository" / "test.parquet")
    loaded = chat_env(rows=None, hub=str(tmp_path / "repository"))
    assert splits(loaded) == splits(chat_env(rows=None, file="saved"))
    assert len(loaded.all_tasks("test")) == 10
    sliced = chat_env(rows=None, hub={"name": str(tmp_path / "repository"), "splits": {"test": "train[:4]"}})
    assert [len(part) for part in splits(sliced).values()] == [0, 0, 4]
    assert sliced.code_version() != loaded.code_version()
    with pytest.raises(RatchetError, match="Cannot load the dataset"):
        chat_env(rows=None, hub=str(tmp_path / "gone"))


@pytest.mark.slow
def test_a_generator_of_reasoning_gym_is_a_dataset(chat_env):
    env = chat_env(rows=None, reasoning_gym={"name": "chain_sum", "size": 40, "options": {"max_terms": 2}})
    shown = collect(env)
    assert len(shown) == len(env.all_tasks("train")) > 20
    assert played(env, [f"So it is <answer>{shown[0].actions[0]}</answer>"], shown[0].task).success
    assert not played(env, ["no idea"], shown[0].task).success
    with pytest.raises(RatchetError, match="reasoning-gym cannot make chain_sums"):
        chat_env(rows=None, reasoning_gym="chain_sums")
