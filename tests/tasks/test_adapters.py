"""The retention kind `adapters`: frozen weights for each stage, in runs, in the registry and in exports."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from ratchet.agent import Agent
from ratchet.cli import shipping
from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.config.model import ModelSettings
from ratchet.llm.settings import LlmSettings
from ratchet.models.loading.adapter_base import base_of
from ratchet.models.policy import Policy
from ratchet.results.branching import plan_run
from ratchet.results.history import read_history
from ratchet.results.outcomes import read_outcomes
from ratchet.results.routes import Routes, read_routes
from ratchet.storage.files import content_digest, read_json, write_json
from ratchet.tasks.agents.evaluation import measure
from ratchet.tasks.agents.freezing import keep_frozen, routes_after
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.experiments.reevaluation import reevaluate
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.measuring_nodes import Evaluate
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, Noted, completion, make_workspace, opened_graph, serving, trained_stage
from tests.models.tiny_models import save_model

ENV = {"use": DOORS, "max_turns": 3, "train_tasks": 16, "evaluation_tasks": 16}
PARAMS = f"""
model:
  pocket: {{episodes: {{alfworld: 0, webshop: 0, scienceworld: 0, one: 8}}, width: 32}}
method: {{retention: {{kind: adapters}}}}
train: {{steps: 3, tasks: 4, learning_rate: 1.0e-2}}
evaluation: {{temperature: 1.0}}
envs: {json.dumps(dict.fromkeys(["one", "two", "other"], ENV))}
stages: [{{env: one, name: a}}, {{env: two, name: b}}]
probes: [other]
"""
SKILL = {"id": "read", "type": "general", "title": "Read", "principle": "Read the note.", "when_to_apply": "Always."}
LORA = "model.lora={rank: 4}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("adapters") / "my wörk space")
    (workspace.root / "params.yaml").write_text(PARAMS)
    write_json(workspace.root / "bank.json", {"version": 1, "skills": [SKILL]})
    return workspace


def untracked_run(home, *settings, name, origin=None):
    return execute(plan_run(home.root, "laptop", settings, origin, name), Runner(home, Noted()))


@pytest.fixture(scope="module")
def lora(home):
    """Its bank gains skills with each stage."""
    return untracked_run(home, LORA, "method.skills={kind: static, bank: bank.json}", name="lora")


@pytest.fixture(scope="module")
def full(home):
    return untracked_run(home, name="full")


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home.root)


def played(folder):
    return {env: [(one.task, one.actions) for one in own] for env, own in read_outcomes(folder).items()}


def test_an_earlier_environment_keeps_its_adapter_and_is_not_played_again(lora):
    a, b = lora.folder.path / "a", lora.folder.path / "b"
    assert read_routes(a) is None
    assert read_routes(b) == Routes(newest="b", envs={"one": "a", "two": "b"})
    assert content_digest(b / "stages/a") == content_digest(a / "model") != content_digest(b / "model")
    assert [env for env in played(a) if played(a)[env] == played(b)[env]] == ["one"]
    assert (b / "stages/a/adapter_model.safetensors").samefile(a / "model/adapter_model.safetensors")
    assert read_json(lora.folder.metrics)["forgetting"] == 0
    doing = "Evaluating the agent after b in "
    evaluated = [title.removeprefix(doing) for title in lora.runtime.progress.titles if title.startswith(doing)]
    assert evaluated == ["two", "other", "other, on validation tasks"]
    assert "drift/one" not in read_history(b)[-1]


def test_the_registry_keeps_the_routes_apart_from_the_same_weights_without_them(home, full):
    routed, unprotected = full.folder.path / "b", trained_stage(home, "method.retention.kind=none")
    assert content_digest(unprotected / "model") == content_digest(routed / "model")
    registry, record = Registry(client := Tracker(home).client, home, "ratchet"), require_agent("full", home).record
    tracked = client.create_run(Tracker(home).experiment).info.run_id
    assert [int(registry.register(tracked, result, record, {}).version) for result in (unprotected, routed)] == [1, 2]
    assert played(measure(home, "models:/ratchet/2").folder.path / "agent") == played(routed)

    client.set_registered_model_alias("ratchet", "champion", "2")
    with opened_graph(home) as (_, results):
        frozen, newest = (
            Evaluate.of(agent, agent.model, "one", "validation").read(results).success
            for agent in (Snapshot.of(full.folder.path / "a"), Snapshot.of(unprotected))
        )
    assert reevaluate(Runner(home), full.config.registry)[0].now == frozen != newest


def test_a_run_that_goes_on_carries_the_adapters(home, lora):
    run = untracked_run(home, "stages=[{env: other, name: c}]", origin="lora", name="longer")
    c = run.folder.path / "c"
    assert read_routes(c).envs == {"one": "a", "two": "b", "other": "c"}
    for stage in "ab":
        assert content_digest(c / "stages" / stage) == content_digest(lora.folder.path / stage / "model")
    assert read_json(run.folder.metrics)["forgetting"] == 0


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([("one", "adapters"), ("one", "adapters")], None),
        ([("one", "adapters"), ("two", "guard")], None),
        ([("one", "adapters"), ("two", "adapters"), ("one", "adapters")], {"one": "2", "two": "1"}),
        ([(["one", "two"], "none"), ("two", "adapters")], {"one": "0", "two": "1"}),
        ([("one", "guard"), ("two", "guard"), ("other", "adapters")], {"one": "1", "two": "1", "other": "2"}),
        ([("one", "adapters"), ("two", "adapters"), ("other", "guard")], {"one": "0", "two": "2", "other": "2"}),
    ],
)
def test_the_routes_follow_each_stages_environments_and_kind(home, stages, expected):
    written = [
        {"env": env, "name": str(number), "method": {"retention": {"kind": kind}}}
        for number, (env, kind) in enumerate(stages)
    ]
    config, routes = load_config(home.root, assignments=[f"stages={json.dumps(written)}"]), None
    for stage in config.stages:
        routes = routes_after(Snapshot("model", routes=routes), config.stages, stage)
    assert (routes and routes.envs) == expected


@pytest.mark.parametrize("name", ["lora", "full"])
def test_an_export_plays_each_environment_as_its_run_did(home, tmp_path, request, name):
    recorded = played(request.getfixturevalue(name).folder.path / "b")
    shipping.export(name, folder := tmp_path / "an export", name == "lora")
    assert not any(str(home.root).encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert "| one | stages/a |\n| two | stages/b |\n| any other | stages/b |" in (folder / "README.md").read_text()
    assert played(measure(home, str(folder)).folder.path / "agent") == recorded
    with Agent(folder) as agent:
        for env in ("two", "one", "other"):
            for task, actions in recorded[env][:4]:
                assert [turn.action for turn in agent.play(env, task).turns] == actions


def test_adapters_are_merged_only_for_one_environment(home, lora, tmp_path):
    with pytest.raises(RatchetError, match=r"cannot be merged into one model.*--adapter.*--env.*one, two, other"):
        shipping.export("lora", tmp_path / "merged")
    with pytest.raises(RatchetError, match="Did you mean one"):
        shipping.export("lora", tmp_path / "merged", env="onee")
    shipping.export("lora", tmp_path / "merged", env="one")
    tokens = torch.tensor([[5, 6, 7]])
    trained = Policy.load(lora.folder.path / "a/model", ModelSettings(device="cpu"), training=False).model
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert torch.allclose(merged(tokens).logits, trained(tokens).logits, atol=1e-4)
    record = require_agent(str(tmp_path / "merged"), home).record
    assert (list(record.scores), [stage["name"] for stage in record.settings["stages"]]) == (["one"], ["a"])


def test_an_endpoint_is_asked_for_each_environments_stage(home, lora):
    with serving(lambda request: completion("<action>open red</action>")) as (url, requests):
        settings = ["prompt.actions=free", *(f"envs.{env}.evaluation_tasks=1" for env in ("one", "two", "other"))]
        measure(home, "lora", endpoint=LlmSettings(url=url, model="lora"), assignments=settings)
    # An environment with skills is played again without them.
    assert [json.loads(request.body)["model"] for request in requests] == ["a", "a", "b", "b", "b"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: shutil.rmtree(at / "stages/a"), "names the stage 'a', and .* is gone"),
        (lambda at: (at / "routes.json").unlink(), "Cannot read .*routes.json"),
        (lambda at: write_json(at / "routes.json", {"version": 2}), "version 2, .* up to 1. Upgrade"),
        (lambda at: write_json(at / "routes.json", {"newest": "b", "envs": {"one": "../model"}}), "cannot name a"),
    ],
)
def test_an_agent_with_damaged_routes_is_refused(lora, tmp_path, damage, message):
    damage(stage := shutil.copytree(lora.folder.path / "b", tmp_path / "b"))
    with pytest.raises(RatchetError, match=message):
        Snapshot.of(stage)


def test_a_pretrained_model_is_anchored_and_its_adapters_load_side_by_side(home):
    base = save_model(home.root / "tiny")
    brief = [
        "prompt={actions: choice, max_reply_tokens: 16, recap: false}",
        "train={steps: 1, tasks: 1, group_size: 2}",
    ]
    small = ["method.retention.anchor={samples: 2, tokens: 4}", "train.validate_every=null"]
    result = trained_stage(home, "model.name=tiny", LORA, *brief, *small)
    assert "loss/anchor" in read_history(result)[-1]

    tokens, model = torch.tensor([[5, 6, 7]]), AutoModelForCausalLM.from_pretrained(base)
    folders, logits = Snapshot.of(result).stage_models, []
    for stage, folder in folders.items():
        model.load_adapter(folder, adapter_name=stage)
    for stage, folder in folders.items():
        model.set_adapter(stage)
        logits.append(Policy.load(folder, ModelSettings(device="cpu"), training=False).model(tokens).logits)
        assert torch.allclose(model(tokens).logits, logits[-1], atol=1e-5)
    assert not torch.allclose(*logits, atol=1e-3)


def test_an_adapter_with_no_pin_gets_one_when_it_is_frozen(tmp_path):
    base, adapter = save_model(tmp_path / "base"), tmp_path / "adapter"
    Policy.load(base, ModelSettings(device="cpu", lora={"rank": 2})).save(adapter)
    (adapter / "base.json").unlink()
    keep_frozen(Snapshot(str(adapter)), Routes(newest="b", envs={"one": "a"}), tmp_path / "b", pytest.fail)
    save_model(base, seed=1)
    with pytest.raises(RatchetError, match="is not the one that the adapter"):
        base_of(tmp_path / "b/stages/a")


def test_freezing_a_whole_pretrained_model_suggests_lora(tmp_path):
    start, said = Snapshot(str(save_model(tmp_path / "model"))), []
    keep_frozen(start, Routes(newest="b", envs={"one": "a", "two": "a"}), tmp_path / "b", said.append)
    assert len(said) == 1
    assert "Set model.lora" in said[0]
