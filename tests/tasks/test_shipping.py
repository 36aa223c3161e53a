"""Exports, and what `ratchet eval` and `ratchet.agent` make of them and of other models."""

import json
import re
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from ratchet.agent import Agent
from ratchet.cli import shipping
from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.model import ModelSettings
from ratchet.llm.player import PieceCodec
from ratchet.llm.settings import LlmSettings
from ratchet.models.policy import Policy
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import compare
from ratchet.results.outcomes import read_outcomes
from ratchet.storage.files import write_json
from ratchet.tasks.agents.evaluation import measure
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from tests.helpers import DOORS, Noted, completion, door_stages, make_workspace, run_plainly, serving
from tests.models.tiny_models import save_model

LEARNS = "train={steps: 12, learning_rate: 2.0e-3}"
SKILL = {"id": "read", "type": "general", "title": "Read", "principle": "Read the note.", "when_to_apply": "Always."}
FEW = f"envs.{DOORS}.evaluation_tasks=6"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("shipping") / "my wörk space")
    write_json(workspace.root / "bank.json", {"version": 1, "skills": [SKILL]})
    run_plainly(workspace, LEARNS, door_stages("a"), "method.skills={kind: static, bank: bank.json}", name="full")
    run_plainly(workspace, LEARNS, door_stages("a"), "model.lora={rank: 4}", "registry.enabled=false", name="lora")
    return workspace


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home.root)


def exported(source, folder, adapter=False):
    shipping.export(source, folder, adapter)
    return folder


def outcomes(folder):
    return [(one.task, one.actions, one.success) for one in read_outcomes(folder)[DOORS]]


@pytest.mark.parametrize(("run", "adapter"), [("full", False), ("lora", False), ("lora", True)])
def test_an_export_loads_in_transformers_and_replays_its_episodes_in_another_workspace(home, tmp_path, run, adapter):
    folder, stage = exported(run, tmp_path / "an export", adapter), home.root / "runs" / run / "a"
    assert (folder / "adapter_config.json").exists() == adapter
    assert (folder / "skills.json").read_bytes() == (stage / "skills.json").read_bytes()
    assert not any(str(home.root).encode() in file.read_bytes() for file in folder.iterdir())

    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1

    chat = [{"role": "user", "content": "Leave by the right door."}]
    prompt = AutoTokenizer.from_pretrained(folder).apply_chat_template(chat, return_tensors="pt", return_dict=True)
    trained, base = (
        Policy.load(at / "model", ModelSettings(), training=False) for at in (stage, stage.parent / "base")
    )
    logits = AutoModelForCausalLM.from_pretrained(folder)(**prompt).logits
    assert torch.allclose(logits, trained.model(**prompt).logits, atol=1e-4)
    assert not torch.allclose(logits, base.model(**prompt).logits, atol=1e-2)

    elsewhere = make_workspace(tmp_path / "elsewhere")
    (elsewhere.root / "params.yaml").write_text("seed: 9\nprompt: {history: 0}\nstages: [{env: alfworld}]\n")
    measured = measure(elsewhere, str(folder))
    assert outcomes(measured.folder.path / "agent") == outcomes(stage)
    assert 0 < measured.recorded[DOORS] == measured.summary.success[0][0]

    card = ModelCard.load(folder / "README.md")
    assert card.data.library_name == ("peft" if adapter else "transformers")
    assert f"| custom | 100 | {100 * measured.recorded[DOORS]:.1f} |" in card.text
    assert re.search(r"```text\n GOAL \. (hint SKILL \. )?OBSERVATION<\|reply\|>\n```", card.text)


@pytest.mark.parametrize("source", ["models:/ratchet@champion", "models:/ratchet/1", "full", "runs/full/a"])
def test_the_recorded_score_is_measured_again_and_not_looked_up(home, source):
    measured = measure(home, source, progress=(progress := Noted()))
    recorded = json.loads((home.root / "runs/full/metrics.json").read_text())
    assert measured.summary.success == [recorded["success"][-1]] == [list(measured.recorded.values())]
    assert measured.summary.success_without_skills == [recorded["success_without_skills"][-1]]
    assert len(progress.titles) == 1


@pytest.mark.parametrize("change", [FEW, "evaluation.split=validation", "seed=1"])
def test_a_score_under_other_conditions_is_not_set_beside_the_recorded_one(home, change):
    assert measure(home, "lora", assignments=[change]).recorded == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"assignments": ["model={name: a/b}"]}, "cannot give model.name"), ({"envs": ["alfwrld"]}, "^There is no env")],
)
def test_what_an_evaluation_cannot_use_is_refused(home, options, message):
    with pytest.raises(RatchetError, match=message):
        measure(home, "lora", **options)


def test_a_plain_model_is_evaluated_and_can_be_compared_with_a_run(home, tmp_path, capsys):
    shutil.copytree(home.root / "runs/lora/base/model", tmp_path / "model")
    shipping.evaluate(str(tmp_path / "model"), [], None, None, "laptop", "plain", [], True)
    metrics = json.loads((home.root / "runs/lora/metrics.json").read_text())
    assert json.loads(capsys.readouterr().out)["success"] == metrics["success"][:1]
    [difference] = compare(find_arms(["plain", "lora"], home.root)).differences
    assert difference.change == pytest.approx(metrics["success"][1][0] - metrics["success"][0][0])


def test_the_cards_own_lines_run_the_agent_outside_any_workspace(home, tmp_path, monkeypatch, capsys):
    folder = exported("models:/ratchet@champion", tmp_path / "FOLDER")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1])
    evaluated = {task: (won, actions) for task, actions, won in outcomes(home.root / "runs/full/a")}
    assert capsys.readouterr().out.endswith("{} {}\n".format(*evaluated["250"]))
    with Agent(folder) as agent:
        assert "hint read" in agent.play(DOORS, "3").turns[0].prompt_added
        with pytest.raises(RatchetError, match="There is no task"):
            agent.play(DOORS, "nope")


@pytest.mark.parametrize(
    ("source", "target", "adapter", "message"),
    [
        ("ful", "new", False, "Did you mean full?"),
        ("full/b", "new", False, "It has: base, a"),
        ("full", "new", True, "no adapter"),
        ("full", "runs", False, "no empty folder"),
        ("full", "runs/full/a/model/new", False, "lies inside"),
        ("full", "params.yaml", False, "no empty folder"),
        ("models:/ratchet@best", "new", False, "Its versions are 1"),
        ("models:/other/1", "new", False, "No model has that name.* another registry.name: ratchet"),
        ("models:/a' or 'b@c", "new", False, "models:/NAME@ALIAS"),
    ],
)
def test_a_bad_export_is_refused_and_writes_nothing(home, source, target, adapter, message):
    with pytest.raises(RatchetError, match=message):
        exported(source, home.root / target, adapter)
    assert not (home.root / "new").exists()


def reading_the_note(request):
    said = re.search(r"The note says (\w+)", json.loads(request.body)["messages"][-1]["content"])
    answer = completion(f"<action>{f'open {said[1]}' if said else 'read note'}</action>")
    answer["choices"][0]["message"]["reasoning_content"] = "The note knows."
    return answer


@pytest.mark.parametrize(("context", "roles"), [("window", "u"), ("transcript", "uau")])
def test_an_endpoint_plays_with_the_prompts_of_any_model(home, monkeypatch, context, roles):
    monkeypatch.setenv("MY_KEY", "s3cret")
    with serving(reading_the_note) as (url, requests):
        endpoint = LlmSettings(url=f"{url}/v1", model="served", api_key_variable="MY_KEY")
        measured = measure(home, "served", endpoint=endpoint, assignments=[FEW, f"prompt.context={context}"])
    last = json.loads(requests[-1].body)
    assert (measured.summary.success, len(requests)) == ([[1.0]], 12)
    assert (last["model"], last["temperature"], requests[-1].headers["Authorization"]) == (
        "served",
        0.4,
        "Bearer s3cret",
    )
    assert "".join(message["role"][0] for message in last["messages"]) == roles
    assert last["messages"][0]["content"].startswith("You are in a hallway.")
    assert not any(b"s3cret" in file.read_bytes() for file in measured.folder.path.rglob("*.*"))


def test_an_endpoint_that_fails_is_never_scored(home):
    with serving(lambda request: (503, {}, b"")) as (url, _), pytest.raises(OutageError, match="503"):
        measure(home, "served", endpoint=LlmSettings(url=url, model="served", pause_seconds=0), name="down")
    assert not (home.root / "runs/down/metrics.json").exists()


def test_the_endpoints_codec_loses_no_text_and_keeps_an_empty_reply():
    codec, text = PieceCodec(), "Ünïcode,\r\n\ttabs  and 😀 extraordinarily_long_words."
    assert codec.decode(codec.encode(text)) == text
    prompt = (*codec.encode("a"), *codec.to_reply, codec.end, *codec.encode("<|im_end|>"), *codec.to_reply)
    assert [message["content"] for message in codec.messages(prompt)] == ["a", "", "< |im_end|>"]


def stored_stage(home, root, lora):
    """A stage of a base model whose chat template ends turns with another token than its texts."""
    base, stage = save_model(root / "base"), root / "stage"
    Policy.load(base, ModelSettings(device="cpu", lora=lora)).save(stage / "model")
    return StoredAgent(Snapshot.of(stage), StoredAgent.of_run(home.root / "runs/lora").record)


@pytest.mark.parametrize(
    ("lora", "adapter", "has_only_the_bases_stops"),
    [(None, False, False), (None, False, True), ({"rank": 2}, False, True), ({"rank": 2}, True, True)],
)
def test_an_export_stops_at_the_end_of_its_turn(home, tmp_path, lora, adapter, has_only_the_bases_stops):
    agent, folder = stored_stage(home, tmp_path, lora), tmp_path / "export"
    if has_only_the_bases_stops and not lora:
        shutil.copy(tmp_path / "base/generation_config.json", agent.snapshot.model)
    export_agent(agent, folder, home.root, adapter)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    end = tokenizer.convert_tokens_to_ids("<shut>")
    if adapter:
        model.generation_config = GenerationConfig.from_pretrained(folder)
    written = model.generate(torch.tensor([[5, 6]]), max_new_tokens=4, sequence_bias=[[[end], 100.0]])
    assert written.tolist() == [[5, 6, end]]


@pytest.mark.parametrize("adapter", [False, True])
def test_an_adapter_on_a_changed_base_is_not_exported(home, tmp_path, adapter):
    agent = stored_stage(home, tmp_path, {"rank": 2})
    save_model(tmp_path / "base", seed=1)
    with pytest.raises(RatchetError, match="is not the one that the adapter"):
        export_agent(agent, tmp_path / "export", home.root, adapter)
    assert not (tmp_path / "export").exists()
