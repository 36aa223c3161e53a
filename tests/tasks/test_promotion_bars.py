"""Promotion through real runs and a real registry. Where a test needs exact scores, they are scripted."""

import json
import re
import shutil

import pytest

from ratchet.cli.champion import champion
from ratchet.common.errors import RatchetError
from ratchet.config.operations import RegistrySettings
from ratchet.config.workspace import Workspace
from ratchet.probes.readings import ProbeReading
from ratchet.probes.text import TextProbeSettings
from ratchet.tasks.experiments.reevaluation import reevaluate
from ratchet.tasks.graph.measuring_nodes import Probe
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.chat.scripted import write_rows
from tests.chat.test_published import openai_form
from tests.helpers import DOORS, make_workspace, run_plainly
from tests.models.tiny_models import save_model
from tests.results.measured_runs import cell

# Each stage learns its own environment, and gives up 3 points of the first, which is within the tolerance.
SUCCESS = {
    "base": {},
    "a": {"a": 90},
    "b": {"a": 87, "b": 50},
    "c": {"a": 84, "b": 50, "c": 50},
    "next": {"a": 84, "b": 50, "c": 60},
    "noisy": {"a": 84, "b": 38, "c": 60},
}
# The second stage improves on the base's loss, and the noisy agent gives that up.
LOSS = {"base": 3.0, "a": 3.0, "b": 2.0, "c": 2.0, "noisy": 3.0}
STAGE_OF = {"version 1": "a", "version 2": "b"}
ENVS = "envs=" + json.dumps({env: {"use": DOORS, "max_turns": 3} for env in "abc"})
BRIEF = (ENVS, "train={steps: 1, learning_rate: 0.01}", "method.retention.kind=none", "publish.enabled=false")
TALK = """
model: {name: tiny, device: cpu, threads: 1}
envs: {talk: {use: conversations, file: talk.jsonl}}
stages: [{env: talk}]
method: {retention: {kind: none}}
train: {steps: 2, tasks: 4, learning_rate: 0.01, warmup_steps: 0}
probes: [{kind: own_text, samples: 0}]
"""
PROBE = "probes=[{kind: text, file: manual.txt}]"


def scripted_run(workspace, *settings, name):
    """Return the registry's versions, and the evaluations that were really played."""
    played, probing, build = [], [], Probe.build

    def measure(runtime, agent, bank, env, title, split=None):
        who = title.partition(" (")[0]
        played.append((who, env, runtime.config.seed))
        won = 4 * SUCCESS[STAGE_OF.get(who, who)].get(env, 0)
        # The noisy agent wins other tasks of b under the run's own seed, so that one play leaves its fall in doubt.
        first = 200 * ((who, env, runtime.config.seed) == ("noisy", "b", 0))
        return cell(("0" * first + "1" * won).ljust(400, "0"))

    def take(probe, context):
        loss = LOSS[STAGE_OF.get(probing[-1], probing[-1])]
        return ProbeReading(measure="loss", items={str(item): (loss, 1) for item in range(20)})

    def build_probe(node, inputs, folder):
        probing.append(node.subject.partition(" for ")[0])
        build(node, inputs, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runtime, "measure", measure)
        patch.setattr(Probe, "build", build_probe)
        patch.setattr(TextProbeSettings, "take", take)
        run_plainly(workspace, *BRIEF, *settings, name=name)
    return registry_of(workspace).versions(), played


def registry_of(workspace):
    return Registry(Tracker(workspace).client, workspace, "ratchet")


@pytest.fixture(scope="module")
def slid(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("promotion") / "space")
    (workspace.root / "manual.txt").write_text("Leave by the right door.")
    return workspace, *scripted_run(workspace, "stages=[{env: a}, {env: b}, {env: c}]", PROBE, name="chain")


@pytest.fixture
def copy(slid, tmp_path):
    return Workspace(shutil.copytree(slid[0].root, tmp_path / "copy"))


def test_a_slow_slide_is_caught_against_the_first_champion_which_need_not_play_again(slid):
    workspace, versions, played = slid
    assert [version.tags["promoted"] for version in versions] == ["true", "true", "false"]
    assert int(registry_of(workspace).champion().version) == 2
    assert "a held, at -3.0 ± " in versions[1].description
    assert "a fell by 6.0 ± 3.2 points against version 1 (90.0 → 84.0, n=400)" in versions[2].description
    assert [(who, env) for who, env, _ in played if who in STAGE_OF] == [("version 1", "b"), ("version 2", "c")]


def test_champions_of_the_first_release_are_measured_on_todays_tasks_and_probes(copy):
    client = Tracker(copy).client
    for version in registry_of(copy).versions():
        for key in version.tags.keys() - {"run", "stage", "ratchet.content", "promoted", "validation_success"}:
            client.delete_model_version_tag("ratchet", version.version, key)
    settings = ("stages=[{env: c, name: noisy}]", PROBE.replace("[", "[a, "), "envs.a.max_turns=4")
    versions, played = scripted_run(copy, *settings, name="later")
    reason = versions[-1].description
    assert {("version 1", "a", 0), ("version 2", "a", 0)} <= set(played)
    assert re.search(r"a fell by 6.0 ± \S+ points against version 1", reason)
    assert re.search(r"b fell by 12.0 ± \S+ points against version 2 \(50.0 → 38.0, n=400, played 2 times", reason)
    [(_, _, seed), _] = replayed = [one for one in played if one[2]]
    assert replayed == [("version 2", "b", seed), ("noisy", "b", seed)]
    assert "loss on manual worsened by 1.00 ± 0.20 nats against version 2 (2.00 → 3.00, n=20)" in reason
    assert versions[-1].tags["promoted"] == "false"


def test_a_former_champion_whose_files_are_gone_is_named_and_blocks_nothing(copy):
    first = registry_of(copy).versions()[0]
    place = first.source.rpartition("/")[2]
    for folder in (*copy.private.glob(f"mlflow-artifacts/**/{place}"), *copy.store.root.glob("agent-*")):
        shutil.rmtree(folder, ignore_errors=True)
    versions, _ = scripted_run(copy, "stages=[{env: c, name: next}]", name="later")
    assert "a is not held to version 1. Version 1 of ratchet cannot be downloaded" in versions[-1].description
    assert "a held, at -3.0 ± 2.2 points against version 2" in versions[-1].description
    assert versions[-1].tags["promoted"] == "true"


def test_a_rollback_is_recorded_and_later_runs_neither_undo_it_nor_hold_to_what_it_withdrew(copy, monkeypatch, capsys):
    monkeypatch.chdir(copy.root)
    champion(use=1, reason="It is rude.")
    stages = "stages=[{env: a}, {env: b}]"
    scripted_run(copy, stages, PROBE, "registry.tolerance=0.5", name="again")
    assert int(registry_of(copy).champion().version) == 1
    champion()
    listed = capsys.readouterr().out
    assert "ratchet/2 (withdrawn)" in listed
    assert re.search(r"UTC: \S+ made version 1 the champion in place of version 2\. It is rude\.\n$", listed)

    versions, _ = scripted_run(copy, "stages=[{env: c, name: noisy}]", "registry.tolerance=0.07", name="later")
    assert ("version 2" in versions[-1].description, versions[-1].tags["promoted"]) == (False, "true")
    champion(use=2)
    marks = ["withdrawn" in version.tags for version in registry_of(copy).versions()]
    assert (marks, len(registry_of(copy).moves())) == ([False, False, False, True], 2)


def test_no_rollback_goes_to_a_version_that_is_unknown_or_gone(copy, monkeypatch):
    monkeypatch.chdir(copy.root)
    place = registry_of(copy).versions()[0].source.rpartition("/")[2]
    for folder in (*copy.private.glob(f"mlflow-artifacts/**/{place}"), *copy.store.root.glob("agent-*")):
        shutil.rmtree(folder, ignore_errors=True)
    for number, message in ((9, "Its versions are 1, 2, 3"), (1, "cannot be downloaded")):
        with pytest.raises(RatchetError, match=message):
            champion(use=number)
    assert (int(registry_of(copy).champion().version), registry_of(copy).moves()) == (2, [])


def test_an_agent_of_recorded_conversations_is_promoted_listed_and_measured_again(tmp_path, monkeypatch, capsys):
    save_model(tmp_path / "tiny", max_position_embeddings=4096, initializer_range=0.02)
    write_rows(tmp_path / "talk.jsonl", [openai_form(n, {"a": n}, id=f"s{n}") for n in range(30)])
    (tmp_path / "params.yaml").write_text(TALK)
    monkeypatch.chdir(tmp_path)
    run_plainly(workspace := Workspace(tmp_path), name="talker")
    champion()
    assert "(champion): talker/talk\n  On validation, against base: talk improved" in capsys.readouterr().out
    [reading] = reevaluate(Runner(workspace), RegistrySettings())
    assert (reading.env, reading.now, reading.has_fallen) == ("talk", pytest.approx(reading.before), False)
