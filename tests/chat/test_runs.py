"""Whole runs on chat environments, with a tiny model."""

import json
import math
import sys

import pytest
from transformers import AutoTokenizer

from ratchet.cli import env_commands, prompts
from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace
from ratchet.llm.settings import LlmSettings
from ratchet.results.history import read_history
from ratchet.storage.files import content_digest
from ratchet.tasks.agents.evaluation import measure
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.graph.dvc_yaml import write_pipeline
from tests.chat.scripted import SUMS, write_rows
from tests.chat.test_published import openai_form
from tests.helpers import DOORS, Noted, Stopping, completion, run_plainly, serving
from tests.models.tiny_models import CHAT, save_model

PARAMS = """
model: {name: tiny, device: cpu, threads: 1}
prompt: {max_reply_tokens: 6}
envs:
  desk: {use: dataset, file: sums.jsonl, tools: ["chat_desk:add"], demonstrations: shown.jsonl, max_turns: 2}
  talk: {use: conversations, file: shown.jsonl}
  sums: {use: dataset, file: sums.jsonl}
  mine: {use: harness, file: sums.jsonl, run: "chat_desk:solve"}
  framework: {use: harness, file: sums.jsonl, run: "chat_desk:solve_with_agents"}
method: {retention: {kind: guard, anchor: null}}
train: {steps: 3, tasks: 4, group_size: 2, learning_rate: 0.01, checkpoint_every: 1, validate_every: null}
stages: [{env: desk}]
probes: [{kind: own_text, samples: 0}]
registry: {enabled: false}
"""
CODE = '''
import ssl

TLS = ssl.create_default_context()

def add(a: int, b: int = 1):
    """Add two numbers."""
    return a + b

def solve(row, base_url):
    import openai

    with openai.OpenAI(base_url=base_url, api_key="any", http_client=openai.DefaultHttpxClient(verify=TLS)) as client:
        messages = [{"role": "user", "content": "A letter?"}]
        reply = client.chat.completions.create(model="m", messages=messages, max_tokens=1)
    return "a" <= reply.choices[0].message.content <= "z"

async def solve_with_agents(row, base_url):
    import agents, openai

    async with openai.AsyncOpenAI(base_url=base_url, api_key="any") as client:
        model = agents.OpenAIChatCompletionsModel("m", client)
        agent = agents.Agent("adder", instructions="Add.", model=model, tools=[agents.function_tool(add)])
        result = await agents.Runner.run(agent, row["prompt"])
    used = any(item.type == "tool_call_output_item" for item in result.new_items)
    return used and result.final_output == str(row["answer"])
'''


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "chat_desk", raising=False)
    (root := tmp_path / "desk").mkdir()
    save_model(root / "tiny", max_position_embeddings=4096, initializer_range=0.02)
    write_rows(root / "sums.jsonl", SUMS)
    write_rows(root / "shown.jsonl", [openai_form(n, {"a": n}, id=f"s{n}") for n in range(30)])
    (root / "chat_desk.py").write_text(CODE)
    (root / "params.yaml").write_text(PARAMS)
    monkeypatch.chdir(root)
    return Workspace(root)


def history(run, stage):
    return read_history(run.folder.path / stage)


@pytest.mark.slow
def test_a_chain_of_conversations_and_tools_trains_resumes_and_exports(desk, tmp_path):
    settings = ["stages=[{env: talk, train: {validate_every: 3}}, {env: desk}]", "method.credit.kind=triage"]
    with pytest.raises(KeyboardInterrupt):
        run_plainly(desk, *settings, name="a", progress=Stopping("desk", 2))
    run = run_plainly(desk, *settings, name="a", progress=(noted := Noted()))
    assert (noted.trained(), noted.steps) == (["desk"], [3])
    assert any(line.endswith("of 30 conversations are used.") for line in noted.said)
    summary = json.loads(run.folder.metrics.read_text())
    base, taught, _ = (row[0] for row in summary["loss"])
    assert base == pytest.approx(math.log(259), abs=0.1)
    assert taught < base - 0.2
    assert summary["success"][1][0] == pytest.approx(math.exp(-taught), rel=0.05)
    assert history(run, "talk")[-1]["validation/loss"] == pytest.approx(taught, abs=0.1)
    assert f"loss {taught:.3f}" in run.folder.report.read_text()
    assert all(step["expert_tokens"] > 200 and "credit/mean" in step for step in history(run, "desk"))
    assert "retention/fallen/talk" in history(run, "desk")[-1]

    export_agent(StoredAgent.of_run(run.folder.path), tmp_path / "out", desk.root)
    tools = [{"type": "function", "function": {"name": "add"}}]
    rendered = AutoTokenizer.from_pretrained(tmp_path / "out").apply_chat_template(
        openai_form(1, {"a": 1})["messages"], tools, tokenize=False
    )
    assert '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>' in rendered
    tool = {"name": "TOOL", "description": "WHAT IT DOES", "parameters": {"type": "object", "properties": {}}}
    first = AutoTokenizer.from_pretrained(tmp_path / "out").apply_chat_template(
        [{"role": "user", "content": "MESSAGE"}],
        [{"type": "function", "function": tool}],
        tokenize=False,
        add_generation_prompt=True,
    )
    assert f"### desk\n\n```text\n{first}\n```" in (tmp_path / "out/README.md").read_text()
    assert measure(desk, str(tmp_path / "out")).summary.success == [pytest.approx(summary["success"][-1])]


@pytest.mark.slow
def test_an_edited_tool_or_file_begins_a_new_run_and_is_a_dependency_of_dvc(desk):
    write_pipeline(desk, "laptop")
    assert all(name in (desk.root / "dvc.yaml").read_text() for name in ("chat_desk.py", "sums.jsonl", "left-out.txt"))
    first = run_plainly(desk, "train.steps=1")
    assert "chat_desk.py" in (first.folder.path / "desk" / "own-files.json").read_text()
    write_rows(desk.root / "sums.jsonl", SUMS[1:])
    assert run_plainly(desk, "train.steps=1").folder.path != first.folder.path


def test_reward_alone_raises_success_through_a_harness(desk):
    method = ["method.supervision.kind=none", "train={steps: 8, group_size: 8, learning_rate: 0.05}"]
    run = run_plainly(desk, "stages=[{env: mine}]", "envs.mine.evaluation_samples=8", *method)
    [before], [after] = json.loads(run.folder.metrics.read_text())["success"]
    assert before < 0.3 < 0.8 < after


@pytest.mark.slow
def test_an_agent_framework_completes_training_steps_with_skills(desk):
    skill = {"id": "a", "env": "framework", "type": "general", "title": "Add", "principle": "Always call the tool."}
    skill |= {"when_to_apply": "In any sum."}
    (desk.root / "bank.json").write_text(json.dumps({"version": 1, "skills": [skill]}))
    slim = "method.skills={kind: slim, bank: bank.json, audit: {every: 2, tasks: 2, pairs: 2}}"
    given = ["stages=[{env: framework}]", "envs.framework.demonstrations=shown.jsonl", "train.steps=2", slim]
    run = run_plainly(desk, *given)
    assert all(step["expert_tokens"] > 200 and not step["lost_episodes"] for step in history(run, "framework"))
    assert "Always call the tool." in run.matrix[-1]["framework"].transcripts[0].turns[0].prompt_added
    assert content_digest(run.folder.path / "framework" / "model") != content_digest(desk.root / "tiny")


def test_a_model_behind_an_endpoint_is_offered_the_tools(desk):
    def respond(request):
        *_, last = json.loads(request.body)["messages"]
        if last["role"] == "tool":
            return completion(last["content"])
        return {"choices": [{"message": openai_form(0, json.dumps({"a": last["content"].split()[2]}))["messages"][1]}]}

    with serving(respond) as (url, requests):
        assert measure(desk, "remote", ["desk"], LlmSettings(url=url, model="m")).summary.success == [[1]]
        assert json.loads(requests[0].body)["tools"][0]["function"]["name"] == "add"
        with pytest.raises(RatchetError, match="measured by their loss"):
            measure(desk, "remote", ["talk"], LlmSettings(url=url, model="m"))


def test_prompts_and_env_check_take_a_profile(desk, capsys):
    (desk.root / "other.jinja").write_text(CHAT.replace(": ", " says "))
    profile = "model: {chat_template: other.jinja}\nenvs: {more: {use: dataset, file: sums.jsonl, system: Add.}}"
    (desk.root / "more.yaml").write_text(profile)
    env_commands.check("more", profile="more.yaml")
    env_commands.check("desk")
    prompts.prompts("more", "more.yaml", task_id="s3")
    prompts.prompts("desk", settings=["model.name=pocket"])
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("more conforms", "The model may call: add.", "Left out as of a held-out"))
    assert "<open>system says Add.<shut><open>user says What is 3 + 1?<shut><open>assistant says \n" in shown
    assert "You can use these tools" in shown
    assert "⟦4<shut>⟧" in shown
    with pytest.raises(RatchetError, match="needs a `use` under `envs`"):
        env_commands.check("more")


def test_use_gives_any_environment_a_name_and_one_class_two(workspace):
    envs = {"few": {"use": DOORS, "max_turns": 2}, "many": {"use": DOORS}, "lab": {"use": "scienceworld"}}
    given = [f"envs={json.dumps(envs)}", "stages=[{env: few}, {env: many}, {env: lab}]"]
    config = load_config(workspace.root, "laptop", given)
    assert [config.envs[name].max_turns for name in envs] == [2, 30, 8]
    assert [(stage.name, stage.train.steps) for stage in config.stages] == [("few", 4), ("many", 4), ("lab", 4)]
    assert run_plainly(workspace, given[0], "stages=[{env: few}]", "train.steps=1").matrix[1]["few"].outcomes
    with pytest.raises(RatchetError, match="alfworld is the name of a built-in environment"):
        load_config(workspace.root, "laptop", ["envs.alfworld.use=dataset"])
