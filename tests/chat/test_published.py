"""Demonstrations in the forms in which people publish them."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from ratchet.common.errors import RatchetError
from ratchet.envs.messages import Said, ToolCall
from ratchet.training.demonstrations import record
from ratchet.training.own_demonstrations import load_own
from tests.chat.scripted import call, write_rows
from tests.helpers import doors

ADD = "def add(a: int, b: int = 1): return a + b"


def sharegpt(*turns, **more):
    return {"conversations": [{"from": speaker, "value": text} for speaker, text in turns], **more}


def openai_form(number, arguments, **more):
    calls = [{"id": "x", "type": "function", "function": {"name": "add", "arguments": arguments}}]
    messages = [
        {"role": "user", "content": f"What is {number} + 1?"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "x", "content": "whatever was recorded"},
        {"role": "assistant", "content": str(number + 1)},
    ]
    return {"messages": messages, **more}


@pytest.fixture
def sums(chat_env):
    rows = [{"id": n, "prompt": f"What is {n} + 1?", "answer": n + 1, "split": "train"} for n in range(20)]
    rows[8]["split"], rows[9]["split"] = "validation", "test"
    return chat_env(rows=rows, code=ADD, tools=["own:add"])


def test_every_form_of_a_conversation_with_tools_gives_the_same_actions(sums, tmp_path):
    function = json.dumps({"name": "add", "arguments": {"a": 3}})
    rows = [
        openai_form(1, '{"a": 3}', id=1),
        openai_form(2, {"a": 3}),
        sharegpt(("human", "Add."), ("function_call", function), ("observation", "4"), ("gpt", "4"), id="3"),
        sharegpt(("human", "Please: what is 14 + 1?"), ("gpt", call("add", a=3)), ("tool", "4"), ("gpt", "15")),
    ]
    own = load_own(sums, write_rows(tmp_path / "shown.jsonl", rows))
    assert [(one.task, one.actions[1]) for one in own.kept] == [("1", "2"), ("2", "3"), ("3", "4"), ("14", "15")]
    assert {one.actions[0] for one in own.kept} == {Said(tool_calls=[ToolCall(name="add", arguments={"a": 3})]).action}
    assert not own.left_out


def test_parquet_adds_no_arguments_that_another_call_had(sums, tmp_path):
    rows = [openai_form(1, {"a": 1}), openai_form(2, {"a": 1, "b": 2})]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "shown.parquet")
    assert load_own(sums, tmp_path / "shown.parquet") == load_own(sums, write_rows(tmp_path / "shown.jsonl", rows))


def test_the_report_says_why_the_rest_are_left_out(sums, tmp_path):
    wrong = sharegpt(("human", "?"), ("gpt", call("sub")), ("tool", "0"), ("gpt", "0"), id=4)
    rows = [
        *[openai_form(1, {"a": 1})] * 2,
        openai_form(9, {}),
        sharegpt(("human", "?"), ("gpt", "9"), id=8),
        openai_form(77, {}),
        wrong,
    ]
    assert list(load_own(sums, write_rows(tmp_path / "shown.jsonl", rows)).report()) == [
        "1 of 6 conversations are used.",
        "Left out as of a held-out task: 2. The first is line 3.",
        "Left out as of a task that has one already: 1. The first is line 2.",
        "Left out as of no task that could be found: 1. The first is line 5.",
        "Left out as not winning on replay: 1. The first is line 6, as task '4': it does not win: reply 1 met with "
        "\"Error: there is no tool 'sub'. The tools are: add.\".",
    ]
    with pytest.raises(RatchetError, match=r"None of the conversations (?s:.*)not winning on replay: 1"):
        load_own(sums, write_rows(tmp_path / "shown.jsonl", [wrong]))


def test_the_question_overrules_an_id_that_only_happens_to_be_a_tasks(sums, tmp_path):
    own = load_own(sums, write_rows(tmp_path / "shown.jsonl", [openai_form(9, {}, id=0), openai_form(2, {}, id=9)]))
    assert ([one.task for one in own.kept], own.left_out) == (["2"], [("of a held-out task", "line 1")])


def test_the_examples_in_a_prompt_are_no_part_of_its_demonstration(chat_env, tmp_path):
    example = [{"role": "user", "content": "Say 0."}, {"role": "assistant", "content": "0"}]
    prompts = [[*example, {"role": "user", "content": f"Say {n}."}] for n in range(1, 9)]
    env = chat_env(rows=[{"prompt": one, "answer": n} for n, one in enumerate(prompts, start=1)])
    rows = [{"messages": [*one, {"role": "assistant", "content": n}]} for n, one in enumerate(prompts, start=1)]
    kept = load_own(env, write_rows(tmp_path / "shown.jsonl", rows)).kept
    assert [len(one.actions) for one in kept] == [1] * len(env.all_tasks("train"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": "a", "output": "b"}, r'A demonstration looks like \{"task".*"messages".*"conversations"'),
        ({"messages": "Hello"}, "line 1: a conversation must look like"),
        ({"messages": [{"role": "robot", "content": ""}]}, "message 1 needs a `role`"),
        (sharegpt(("function_call", "{")), "a tool call is not valid JSON"),
    ],
)
def test_a_file_in_the_wrong_form_is_shown_the_right_one(tmp_path, row, message):
    with pytest.raises(RatchetError, match=message):
        load_own(doors(), write_rows(tmp_path / "shown.jsonl", [row]))


def as_published(env, task, **more):
    """As ETO and AgentGym have it: instructions with an example, an acknowledgement, and the old `put`."""
    with env.start(task) as session:
        turns = [
            ("human", "Reply with Thought: and Action: lines."),
            ("gpt", "OK"),
            ("human", session.observation.text),
        ]
        for action in record(env, task).actions:
            old = action.replace("move ", "put ").replace(" to ", " in/on ") if action.startswith("move") else action
            turns += [("gpt", f"Thought:\nI should {action}.\n\nAction:\n{old}"), ("human", session.step(action).text)]
    return sharegpt(*turns, **more)


def test_published_alfworld_episodes_are_found_by_path_or_by_content(open_env, official, tmp_path):
    env = open_env("alfworld", official("alfworld"), train_tasks=200)
    tasks, [held_out, *_] = [task for task in env.tasks("train") if "place" in task.type][:6], env.tasks("test")
    rows = [as_published(env, task, item_id=f"alfworld_{n}") for n, task in enumerate(tasks[1:])]
    for task in (tasks[0], held_out):
        rows.append(as_published(env, task, id=0, game_file=f"/data/json_2.1.1/{task.id}/game.tw-pddl"))
    (tmp_path / "shown.json").write_text(json.dumps(rows))
    own = load_own(env, tmp_path / "shown.json")
    assert {one.task: one.actions for one in own.kept} == {task.id: record(env, task).actions for task in tasks}
    assert own.kept[0].reasons[0] == f"I should {own.kept[0].actions[0]}."
    assert own.left_out == [("of a held-out task", "item 7")]
    old = [action.replace("move ", "put ") for action in own.kept[0].actions]
    mine = write_rows(tmp_path / "own.jsonl", [{"task": own.kept[0].task, "actions": old}])
    assert load_own(env, mine).kept[0].actions == own.kept[0].actions
