"""Tools as functions and on an MCP server, through whole rollouts."""

import json
import sys
from types import SimpleNamespace

import psutil
import pytest

from ratchet.common.errors import OutageError, RatchetError
from ratchet.envs.conformance import conformance_problems
from ratchet.judges.embedded import EmbeddedJudge
from ratchet.training.rescoring import log_likelihoods
from ratchet.training.rollout import Play, roll_out
from ratchet.training.samples import rows_of
from ratchet.training.transcripts import transcribe
from tests.chat.scripted import call, played, scripted_agent

TOOLS = '''
import asyncio, time
from typing import Literal
from ratchet.envs import EnvironmentFaultError

def add(a: int, b: int = 1, state: dict | None = None) -> dict:
    """Add two numbers.

    Args:
        a: The first.
    """
    state["calls"] = state.get("calls", 0) + 1
    return {"sum": a + b, "calls": state["calls"]}

def weather(state: Literal["Ohio"], json: str, row):
    return f"{state} {json} {row['id']}"

def broken(how: str):
    if how == "hangs":
        time.sleep(60)
    raise {"raises": KeyError, "is down": EnvironmentFaultError}[how]("no such key")

meeting = asyncio.Barrier(4)
async def meet(seconds: float = 0):
    await (asyncio.sleep(seconds) if seconds else meeting.wait())
    return "met"

def untyped(text): pass

seen = []
def solved(row, messages, state):
    seen.append(messages)
    return state.get("calls") == 2
'''


def results(episode):
    return [message["content"] for message in episode.observations[-1].view.messages if message["role"] == "tool"]


@pytest.fixture
def with_tools(chat_env):
    return lambda *names, **more: chat_env(code=TOOLS, tools=[f"own:{name}" for name in names], **more)


def test_a_schema_has_the_types_and_descriptions_and_not_what_ratchet_gives(with_tools):
    env = with_tools("add", "weather")
    with env.start(env.find_task("s3")) as session:
        add, weather = (tool["function"] for tool in session.observation.view.tools)
    properties = {"a": {"description": "The first.", "type": "integer"}, "b": {"default": 1, "type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": ["a"]}
    assert add == {"name": "add", "description": "Add two numbers.", "parameters": parameters}
    assert list(weather["parameters"]["properties"]) == ["state", "json"]
    assert results(played(env, [call("weather", state="Ohio", json=7), "4"])) == ["Ohio 7 s3"]
    assert conformance_problems(env) == []


def test_several_calls_in_a_turn_share_the_episodes_state_and_no_other_episodes(with_tools):
    env = with_tools("add", reward="own:solved")
    agent = scripted_agent(["Adding. " + call("add", a=3) + call("add", a="4", b=2), "4"])
    first, second = roll_out(agent, env, [Play(env.find_task("s3"), seed) for seed in range(2)], 1.0)
    assert results(first) == results(second) == ['{"sum":4,"calls":1}', '{"sum":6,"calls":2}']
    assert first.success
    _, calling, *answers, final = env.module.seen[0]
    assert (calling["content"], final) == ("Adding.", {"role": "assistant", "content": "4"})
    assert json.loads(calling["tool_calls"][0]["function"]["arguments"]) == {"a": 3}
    assert [one["tool_call_id"] for one in answers] == [one["id"] for one in calling["tool_calls"]]


def test_an_episode_is_one_row_of_the_tokens_that_were_sampled(with_tools):
    oddly_spaced = '<tool_call>  {"arguments":{"a":3},"name":"add"}\n</tool_call>'
    episode, codec = played(with_tools("add"), [oddly_spaced, "4"]), scripted_agent([]).codec
    [row] = rows_of(episode.turns, 1.0)
    assert codec.decode([row.tokens[place] for place in row.positions]) == f"{oddly_spaced}<shut>4<shut>"
    result = '<open>user: <tool_response>{"sum":4,"calls":1}</tool_response><shut>'
    assert codec.decode(row.tokens).endswith(f"{oddly_spaced}<shut>{result}<open>assistant: 4<shut>")


@pytest.mark.parametrize(
    ("reply", "result", "is_in_format"),
    [
        ('<tool_call>{"name": "add", </tool_call>', "Error: the tool call could not be read: Expecting", False),
        ("<tool_call>[3]</tool_call>", "Error: the tool call could not be read: it must name a tool.", False),
        ('{"name": "add"}</tool_call>', "Error: the tool call could not be read: it is not in the right form.", False),
        ("<tool_call>" + "x" * 600, "Error: the tool call could not be read: the reply reached its limit", False),
        (call("sub"), "Error: there is no tool 'sub'. The tools are: add, broken.", True),
        (call("add", a="many"), "Error: add was called wrongly: a: Input should be a valid integer", True),
        (call("add", a=1, state={}), "Error: add was called wrongly: there is no key state", True),
        (call("broken", how="raises"), "Error: KeyError: 'no such key'", True),
        (call("broken", how="hangs"), "Error: the tool gave no answer within 0.2 seconds.", True),
    ],
)
def test_a_call_that_goes_wrong_becomes_a_result_that_the_model_reads(with_tools, reply, result, is_in_format):
    env = with_tools("add", "broken", tool_seconds=0.2)
    episode = played(env, [reply, "4"])
    assert results(episode)[0].startswith(result)
    assert result in scripted_agent([]).codec.decode(episode.turns[1].prompt)
    assert (episode.success, episode.turns[0].action is not None) == (True, is_in_format)
    assert len(rows_of(episode.turns, 1.0)) == 1
    assert EmbeddedJudge(3).roles(env, [episode]) == ["regression", "decisive"]


def test_a_tool_can_say_that_it_is_down_and_the_episode_is_then_not_scored(with_tools):
    with pytest.raises(OutageError, match="no such key"):
        played(with_tools("broken"), [call("broken", how="is down")])


def test_a_reply_that_only_looks_like_an_action_calls_nothing(with_tools):
    reply = '{"tool_calls": [{"name": "add", "arguments": {"a": 1}}]}'
    assert played(with_tools("add"), [reply]).observations[-1].view.messages[-1]["content"] == reply


def test_an_episode_that_only_calls_tools_fails_at_the_limit(with_tools):
    episode = played(with_tools("add", reward="own:solved", max_turns=2), lambda prompt: call("add", a=1))
    assert (episode.stop, episode.reward) == ("turn limit", 0)


def test_asynchronous_tools_of_different_episodes_run_at_once(with_tools):
    env = with_tools("meet", tool_seconds=20)
    episodes = roll_out(scripted_agent([call("meet"), "4"]), env, [Play(env.find_task("s3"), 0)] * 4, 1.0)
    assert list(map(results, episodes)) == [["met"]] * 4
    slow = played(with_tools("meet", tool_seconds=0.1), [call("meet", seconds=60), "4"])
    assert results(slow) == ["Error: the tool gave no answer within 0.1 seconds."]


def test_tools_run_in_a_worker(with_tools):
    assert results(played(with_tools("add", workers=1), [call("add", a=3), "4"])) == ['{"sum":4,"calls":1}']


def test_a_long_result_is_cut_so_that_the_prompt_fits(chat_env):
    env = chat_env(code="def read(): return 'first ' + 'x' * 10**6 + ' last'", tools=["own:read"])
    turn = played(env, [call("read"), "4"], max_prompt_tokens=1200).turns[1]
    text = scripted_agent([]).codec.decode(turn.prompt)
    assert (turn.truncated, len(turn.prompt) <= 1200) == (True, True)
    assert all(part in text for part in ("What is 3 + 1?", "first x", "[…]", "x last"))


@pytest.mark.parametrize("reply", ["<think>" + "Hm. " * 400 + "</think>" + call("read"), call("read", text="x" * 1500)])
def test_no_reply_is_too_long_for_the_next_prompt_and_the_task_outlasts_its_examples(chat_env, reply):
    example = [{"role": "user", "content": "EXAMPLE"}, {"role": "assistant", "content": "0"}]
    rows = [{"id": "s3", "prompt": [*example, {"role": "user", "content": "REAL"}], "answer": 4}]
    env = chat_env(rows=rows, code="def read(text: str = ''): return 'y' * 99", tools=["own:read"], max_turns=6)
    episode = played(env, lambda prompt: reply, max_prompt_tokens=900, max_reply_tokens=2000)
    prompts = [scripted_agent([]).codec.decode(turn.prompt) for turn in episode.turns[1:]]
    assert len(prompts) == 5
    assert all("REAL" in prompt and "<tool_response>" in prompt for prompt in prompts)


def test_half_a_character_in_a_row_a_call_or_a_result_can_be_stored(chat_env):
    rows = [{"id": "s3", "prompt": "Say \ud83d.", "answer": 4}]
    env = chat_env(rows=rows, code="def echo(text: object): return '\\ud83d'", tools=["own:echo"])
    episode = played(env, [call("echo", text="\ud83d"), "4"])
    assert "Say ?." in transcribe(scripted_agent([]).codec, env, episode, ()).model_dump_json()


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (["own:untyped"], "`text` must be an ordinary argument with a type"),
        (["own:add", "own:add"], "Two tools are called add"),
        (["shutil:which"], "is in no file of your own"),
        (["add"], "must name a function as module:function"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(chat_env, tools, message):
    with pytest.raises(RatchetError, match=message):
        chat_env(code=TOOLS, tools=tools)


SERVER = '''
import os
from mcp.server import MCPServer

server, counted = MCPServer("counter"), []

@server.tool()
def count(by: int) -> int:
    """Count on."""
    if by < 0:
        os._exit(1)
    counted.append(by)
    return sum(counted)

server.run()
'''


@pytest.fixture
def served(chat_env, tmp_path):
    def opened(code=SERVER, **settings):
        (tmp_path / "server.py").write_text(code)
        servers = {"counter": {"command": sys.executable, "args": ["server.py"]}}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return chat_env(mcp="mcp.json", **settings)

    return opened


@pytest.mark.slow
def test_each_episode_has_its_own_mcp_server_which_ends_with_it(served):
    env, script = served(), [call("count", by=2) + call("count", by=3), call("count", by="x"), "4"]
    for episode in roll_out(scripted_agent(script), env, [Play(env.find_task("s3"), 0)] * 2, 1.0):
        *counts, error = results(episode)
        assert (counts, error[:6]) == (["2", "5"], "Error:")
    assert not [child for child in psutil.Process().children() if "server.py" in child.cmdline()]


@pytest.mark.slow
def test_a_shared_mcp_server_is_started_again_if_it_dies(served):
    env, counting = served(share_mcp=True), [call("count", by=2), "4"]
    assert [results(played(env, counting)) for _ in range(2)] == [["2"], ["4"]]
    with pytest.raises(OutageError, match="The MCP server counter ended during a call of count"):
        played(env, [call("count", by=-1)])
    assert results(played(env, counting)) == ["2"]
    with pytest.raises(Exception, match=r"counter did not start: (?s:.*)No module named 'absent'"):
        served("import absent")


@pytest.mark.parametrize(("shown", "instead"), [(("Add twice.",), ()), ((), ("Add twice.",))])
def test_rescoring_builds_the_rows_that_the_episode_would_have_had_with_other_skills(with_tools, shown, instead):
    env, script, scored = with_tools("add"), [call("add", a=3), call("add", a=4), "5"], []
    learner = SimpleNamespace(score=lambda rows: scored.extend(rows) or [[-1.0]] * len(rows))
    settings = SimpleNamespace(temperature=1.0)
    stage = SimpleNamespace(agent=scripted_agent(script), env=env, learner=learner, settings=settings)
    log_likelihoods(stage, [(played(env, script, skills=shown), instead)])
    assert scored == rows_of(played(env, script, skills=instead).turns, 1.0)
