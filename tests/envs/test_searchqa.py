import json

import pytest

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.envs import service
from ratchet.envs.base import SPLITS
from ratchet.envs.searchqa.questions import Question, load_questions
from ratchet.storage.files import write_jsonl
from ratchet.training import demonstrations
from tests.helpers import serving

HITS = {"result": [[{"document": {"id": 7, "contents": '"Oslo"\nA capital.'}, "score": 1.5}]]}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(service, "FIRST_PAUSE_SECONDS", 0)


@pytest.mark.parametrize(
    ("answer", "right"), [("the  BEATLES!", True), ("1,000", True), ("Beatles band", False), ("beat les", False)]
)
def test_exact_match(answer, right):
    assert Question(id=1, question="?", golden_answers=["The Beatles", 1000]).is_answered_by(answer) is right


@pytest.mark.parametrize(
    ("golden", "answer", "right"),
    [
        ("《城南旧事》", "城南旧事", True),
        ("玛丽·居里", "玛丽 居里。", True),
        ("桂林\uff08广西\uff09", "桂林 (广西)", True),
        ("1987年", "\uff11\uff19\uff18\uff17 年", True),
        ("the St. Mary's", "“St Mary\u2019s”", True),
        ("1914-1918", "1914–1918", True),
        ("《城南旧事》", "《城南旧事》、《边城》", False),
        ("12号", "1、2号", False),
        ("35米", "3\uff0e5米", False),
        ("5度", "−5度", False),
        ("A型", "型", False),
        ("……", "。", False),
    ],
)
def test_punctuation_of_any_script_is_no_part_of_an_answer(golden, answer, right):
    assert Question(id=1, question="?", golden_answers=[golden]).is_answered_by(answer) is right


def test_an_episode_shows_three_passages_and_never_the_answer_key(open_env):
    env = open_env("searchqa")
    task = env.find_task("one_hop/test/0")
    session, [answer] = env.start(task), env.questions[task.id].golden_answers
    assert answer not in session.goal + session.observation.text + session.step("no tags").text
    found = session.step(f"<search>{session.goal}</search>")
    assert (found.text.startswith("<information>"), found.text.count("(Title: "), answer in found.text) == (
        True,
        3,
        True,
    )
    assert env.reward(session.step(f"<answer> {answer.upper()} </answer>")) == 1
    assert not env.start(task).step("<answer>nowhere</answer>").success


@pytest.mark.parametrize(("name", "lengths"), [("searchqa", {2, 3}), ("deepsearch", {3, 5})])
def test_the_expert_solves_one_and_two_hops_with_actions_that_the_pocket_model_can_say(open_env, name, lengths):
    env, seen = open_env(name), set()
    for task in env.tasks("test")[:60]:
        actions, session = demonstrations.record(env, task).actions, env.start(task)
        seen.add(len(actions))
        for action in actions:
            assert action in env.brief_wording.choices(session.goal, session.observation).values()
            session.step(action)
    assert seen >= lengths


def test_real_questions_load_alike_from_jsonl_and_parquet(official):
    from_jsonl, from_parquet = (load_questions(official("searchqa") / folder) for folder in (".", "search_r1"))
    assert [len(from_jsonl["test"]), len(from_jsonl["train"]) + len(from_jsonl["validation"])] == [731, 2524]
    for split in SPLITS:
        assert sorted(one.golden_answers for one in from_jsonl[split].values()) == sorted(
            one.golden_answers for one in from_parquet[split].values()
        )


def test_the_expert_answers_most_real_questions(open_env, official):
    env = open_env("searchqa", official("searchqa"), train_tasks=200)
    assert len(demonstrations.collect(env)) > 150


def test_dev_is_the_test_split_where_there_is_no_other(tmp_path):
    for name in ("hotpot/dev", "nq/dev", "nq/test"):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"id": 1, "question": "?", "golden_answers": ["x"]}])
    sets = load_questions(tmp_path)
    assert (list(sets["test"]), list(sets["validation"])) == (["hotpot/dev/1", "nq/test/1"], ["nq/dev/1"])


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ('{"id": 2, "question": "?"}', "line 2: golden_answers"),
        ("{", "line 2: JSONL has one whole object"),
        (None, "used twice"),
    ],
)
def test_a_bad_row_is_named(tmp_path, second_line, message):
    good = '{"id": 1, "question": "?", "golden_answers": ["x"]}'
    (tmp_path / "test.jsonl").write_text(f"{good}\r\n{second_line or good}\r\n", encoding="utf-8-sig")
    with pytest.raises(RatchetError, match=message):
        load_questions(tmp_path)


@pytest.mark.parametrize(("protocol", "asked"), [("search-r1", {"queries": ["oslo"]}), ("skillrl", {"query": "oslo"})])
def test_both_server_protocols(open_env, protocol, asked):
    answers = iter([(503, {}, b""), HITS])
    with serving(lambda request: next(answers)) as (url, requests):
        env = open_env("searchqa", retriever=f"{url}/retrieve", protocol=protocol)
        seen = env.start(env.tasks("test")[0]).step("<search>oslo</search>")
    assert seen.text == "<information>\nDoc 1 (Title: Oslo) A capital.\n</information>"
    assert (requests[1].path, json.loads(requests[1].body)) == ("/retrieve", asked | {"topk": 3, "return_scores": True})


@pytest.mark.parametrize(
    ("document", "shown"),
    [
        ('""Oslo""\nA capital.', "(Title: Oslo) A capital."),
        ('(Title: "Oslo (city)") A capital (of Norway) by a fjord.', "(Title: Oslo (city)) A capital (of Norway) by"),
        ("A capital.", "(Title: ) A capital."),
    ],
)
def test_a_reranker_gives_documents_as_strings_and_is_told_how_many(open_env, document, shown):
    with serving(lambda request: {"result": [[{"document": document, "score": 0.5}]]}) as (url, requests):
        env = open_env("searchqa", retriever=url, passages=5)
        assert shown in env.start(env.tasks("test")[0]).step("<search>oslo</search>").text
    assert json.loads(requests[0].body)["topk_rerank"] == 5


@pytest.mark.parametrize("answer", [(500, {}, b""), (422, {}, b""), (200, {}, b"<html>"), {"result": []}])
def test_a_failing_server_is_a_fault_and_not_an_empty_result(open_env, answer):
    with serving(lambda request: answer) as (url, _):
        env = open_env("searchqa", retriever=url)
        with pytest.raises(EnvironmentFaultError, match="failed"):
            env.start(env.tasks("test")[0]).step("<search>oslo</search>")


def test_an_empty_file_is_no_empty_split(tmp_path):
    (tmp_path / "test.jsonl").touch()
    with pytest.raises(RatchetError, match="holds no questions"):
        load_questions(tmp_path)
