"""Agents that are written with the real `openai` library, against the real endpoint."""

import os
import threading

import httpx
import pytest

from ratchet.common.errors import OutageError
from ratchet.envs.conformance import conformance_problems
from ratchet.training.demonstrations import Demonstration
from ratchet.training.imitation import demonstration_rows
from ratchet.training.rollout import Play, roll_out
from ratchet.training.samples import rows_of
from tests.chat.scripted import call, played, scripted_agent
from tests.helpers import serving

AGENTS = """
import asyncio, json, ssl, sys, threading, time
from functools import partial
import openai

seen, TLS = [], ssl.create_default_context()
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}

def client_of(url, **options):
    return openai.OpenAI(base_url=url, api_key="any", http_client=openai.DefaultHttpxClient(verify=TLS), **options)

def asker(url, **options):
    return partial(client_of(url, **options).chat.completions.create, model="whatever")

def user(text):
    return {"role": "user", "content": text}

def once(row, url):
    seen.append((url, reply := asker(url)(messages=[user(row["prompt"])], **row.get("options", {}))))
    return reply.choices[0].message.content == str(row["answer"])

def with_tools(row, url):
    ask, messages = asker(url), [user(row["prompt"])]
    while (message := ask(messages=messages, tools=[ADD]).choices[0].message).tool_calls:
        messages.append(message)
        for one in message.tool_calls:
            total = sum(json.loads(one.function.arguments).values())
            messages.append({"role": "tool", "tool_call_id": one.id, "content": str(total)})
    seen.append(message.content)
    return message.content == messages[-1]["content"]

def streaming(row, url):
    options = {"messages": [user("Go.")], "tools": [ADD], "stream_options": {"include_usage": True}}
    with client_of(url).chat.completions.stream(model="m", **options) as stream:
        seen.append(stream.get_final_completion())
    return 1

def rewriting(row, url):
    ask = asker(url)
    said = ask(messages=[user("First.")], stop="Observation:").choices[0].message.content
    history = [user("First."), {"role": "assistant", "content": said}, user("Second.")]
    said = ask(messages=history).choices[0].message.content
    ask(messages=[user(f"Summary: {said}")])
    ask(messages=[*history, {"role": "assistant", "content": said}, user("Third.")])
    return 0.5

async def side_by_side(row, url):
    async with openai.AsyncOpenAI(base_url=url, api_key="any") as client:
        asked = [client.chat.completions.create(model="m", messages=[user(text)]) for text in "abc"]
        replies = await asyncio.gather(*asked)
    return [reply.choices[0].message.content for reply in replies] == list("ABC")

def endless(row, url):
    try:
        while asker(url)(messages=[user("Again.")]):
            pass
    except openai.BadRequestError as error:
        seen.append(str(error))
        return 1

def crashing(row, url):
    asker(url)(messages=[user("Go.")])
    return 1 / int(row["id"] != "s3")

def exiting(row, url): sys.exit(0)
def hanging(row, url): threading.Event().wait(5)
def silent(row, url): return 1
def responses(row, url): client_of(url).responses.create(model="m", input="Go.")
def two_at_once(row, url): asker(url)(messages=[user("Go.")], n=2)

def impatient(row, url):
    try:
        asker(url, timeout=0.2, max_retries=0)(messages=[user("Go.")])
    except openai.APITimeoutError:
        seen.append("gave up")
    return 0
"""


@pytest.fixture
def harness(chat_env):
    return lambda name, **more: chat_env("harness", code=AGENTS, run=f"own:{name}", **more)


def texts(episode):
    codec, rows = scripted_agent([]).codec, rows_of(episode.turns, 1.0)
    return [(codec.decode(row.tokens), codec.decode([row.tokens[place] for place in row.positions])) for row in rows]


def test_episodes_are_sampled_in_one_batch_and_each_has_its_own_address(harness):
    env, agent = harness("once"), scripted_agent(["4"])
    episodes = roll_out(agent, env, [Play(env.find_task(f"s{n}"), 0) for n in range(8)], 1.0)
    assert [episode.success for episode in episodes] == [n == 3 for n in range(8)]
    assert agent.sampler.batches == [8]
    urls = {url for url, _ in env.module.seen}
    assert len(urls) == 8
    assert all(url.startswith("http://127.0.0.1:") for url in urls)
    usage = env.module.seen[0][1].usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(episodes[0].turns[0].prompt), 2)
    late = httpx.post(f"{urls.pop()}/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]})
    assert (late.status_code, late.json()["error"]["message"][:21]) == (400, "This episode is over.")
    assert conformance_problems(env) == []


def test_a_conversation_with_tools_is_one_row_of_the_sampled_tokens(harness):
    first = '<think>Hm.</think><tool_call>{"name":"add","arguments":{"a":3,"b":1}}</tool_call>'
    episode = played(harness("with_tools"), [first, "4"], skills=("Use the tool.",))
    [(whole, trained)] = texts(episode)
    assert (episode.success, trained) == (True, f"{first}<shut>4<shut>")
    assert "- Use the tool.\n\nWhat is 3 + 1?" in whole
    assert "<tool_response>4</tool_response>" in whole


def test_a_malformed_call_reaches_the_harness_as_text(harness):
    episode = played(env := harness("with_tools"), ["<tool_call>{oops"])
    assert (env.module.seen, episode.turns[0].action) == (["<tool_call>{oops"], None)


def test_a_stream_has_the_text_the_calls_and_the_usage(harness):
    played(env := harness("streaming"), ["Two. " + call("add", a=1) + call("add", a=2)])
    [completion] = env.module.seen
    message = completion.choices[0].message
    assert (message.content, completion.choices[0].finish_reason) == ("Two.", "tool_calls")
    assert [one.function.arguments for one in message.tool_calls] == ['{"a": 1}', '{"a": 2}']
    assert completion.usage.completion_tokens > 80


@pytest.mark.parametrize(
    ("options", "content", "reason", "tokens"),
    [({"max_tokens": 3}, "one", "length", 3), ({"stop": ["three", " two"]}, "one", "stop", 7), ({}, None, "stop", 14)],
)
def test_limits_and_stop_strings_end_the_sampling(harness, options, content, reason, tokens):
    env = harness("once", rows=[{"id": "s3", "prompt": "Count.", "answer": 0, "options": options}])
    [turn] = played(env, ["one two three"]).turns
    [choice] = env.module.seen[0][1].choices
    assert (choice.message.content, choice.finish_reason) == (content or "one two three", reason)
    assert len(turn.reply.tokens) == tokens


def test_every_reply_is_trained_once_in_its_own_context_where_the_history_is_rewritten(harness):
    replies = iter(["Act. Observation: made up", "Two.  ", "Short.", "Three."])
    assert texts(played(harness("rewriting"), lambda prompt: next(replies))) == [
        ("<open>user: First.<shut><open>assistant: Act. Observation:", "Act. Observation:"),
        (
            second := "<open>user: First.<shut><open>assistant: Act.<shut><open>user: Second.<shut>"
            "<open>assistant: Two.  <shut>",
            "Two.  <shut>",
        ),
        ("<open>user: Summary: Two.<shut><open>assistant: Short.<shut>", "Short.<shut>"),
        (f"{second}<open>user: Third.<shut><open>assistant: Three.<shut>", "Three.<shut>"),
    ]


def test_requests_side_by_side_each_get_their_own_reply(harness):
    assert played(harness("side_by_side"), lambda prompt: prompt[len("<open>user: ")].upper()).success


def test_a_harness_is_refused_at_the_limit_of_turns_and_has_lost(harness):
    episode = played(env := harness("endless", max_turns=2), lambda prompt: "Yes.")
    assert (episode.stop, episode.reward, len(episode.turns)) == ("turn limit", 0, 2)
    assert "max_turns" in env.module.seen[0]


def test_a_win_that_ends_sooner_when_it_is_replayed_is_imitated_as_far_as_it_goes(harness):
    env, agent, shown = harness("once"), scripted_agent([]), Demonstration(task="s3", actions=("4", "again"))
    [row] = demonstration_rows(agent.codec, agent.prompt, env, env.find_task("s3"), shown)
    assert len(row.positions) == 2


def test_a_crash_is_no_loss(harness, capsys):
    env = harness("crashing")
    episodes = roll_out(scripted_agent(["4"]), env, [Play(env.find_task(f"s{n}"), 0) for n in range(4)], 1.0)
    assert [episode and episode.success for episode in episodes] == [True, True, True, None]
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("exiting", r"sys.exit\(0\)"),
        ("hanging", "gave no answer within 0.3 s"),
        ("silent", "returned without a request"),
        ("responses", "Have your client use Chat Completions"),
        ("two_at_once", "n: Input should be 1"),
    ],
)
def test_a_harness_that_cannot_play_is_a_fault(harness, name, message):
    with pytest.raises(OutageError, match=message):
        played(harness(name, call_seconds=0.3 if name == "hanging" else 60), ["4"])


def test_a_harness_that_gives_up_waiting_is_a_fault(harness):
    env = harness("impatient")
    with env.start(env.find_task("s3")) as session:
        waiting = session._inner._waiting.reply
        left = threading.Event()
        waiting.add_done_callback(lambda _: left.set())
        assert left.wait(30)
        with pytest.raises(Exception, match="Raise its client's timeout"):
            session.step("4")


def test_no_conversation_goes_to_a_proxy(harness, monkeypatch):
    with serving(lambda request: {}) as (proxy, received):
        monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "http_proxy": proxy, "NO_PROXY": "intranet"})
        assert played(harness("once"), ["4"]).success
        assert (received, os.environ["no_proxy"]) == ([], "intranet,127.0.0.1")
