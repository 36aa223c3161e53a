"""A real pretrained model learns a task with and without protection, under the default probe and registry settings."""

import json
import re

import pytest

from ratchet.cli.terminal import plain_console, show_results
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import compare
from ratchet.results.history import read_history
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, Noted, make_workspace, run_plainly, tracked_runs

pytestmark = pytest.mark.slow
PARAMS = f"""
model: {{name: EleutherAI/pythia-14m, freeze_embeddings: true, threads: 1}}
prompt: {{context: transcript, actions: choice, wording: brief}}
method: {{backbone: {{kl: 0.0, entropy: 0.0}}, supervision: {{delta: 1.0}}}}
train: {{steps: 16, tasks: 4, group_size: 1, learning_rate: 2.0e-3, optimiser: muon, schedule: linear}}
envs:
  "{DOORS}": {{max_turns: 2, train_tasks: 32, evaluation_tasks: 20}}
stages: [{{env: "{DOORS}", name: doors}}]
publish: {{enabled: false}}
"""


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("probes") / "workspace")
    (workspace.root / "params.yaml").write_text(PARAMS)
    return workspace


def finished(space, name, *settings):
    run = run_plainly(space, f"registry.name={name}", *settings, name=name, progress=(progress := Noted()))
    champion = Registry(Tracker(space).client, space, name).champion()
    return read_model(run.folder.metrics, Summary), "\n".join(progress.said), champion


@pytest.fixture(scope="module")
def unprotected(space):
    return finished(space, "unprotected", "method.retention.kind=none")


@pytest.fixture(scope="module")
def protected(space):
    return finished(space, "protected", "method.retention.anchor={samples: 64, tokens: 32, rows: 4, steering_rows: 64}")


def test_a_model_that_learns_its_task_and_loses_its_language_is_not_promoted(unprotected):
    summary, said, champion = unprotected
    [probe], [[before], [after]] = summary.probes, summary.success
    assert after - before >= 0.5
    assert probe.values[1] > probe.values[0] + 1
    assert champion is None
    assert "The base is not protected." in said
    assert "After doors, the agent has lost general ability, and cannot be promoted: loss on own_text went" in said
    assert re.search(r"not promoted\. It has lost general ability: .* improved", said)


def test_the_anchor_keeps_the_language_from_the_first_stage_on(space, protected):
    summary, said, champion = protected
    [[before], [after]] = summary.success
    assert after - before >= 0.5
    assert (summary.lost_abilities, champion.tags["stage"]) == ([], "doors")
    assert "Method for doors: grpo + tsrl + live, training all weights at a learning rate of 0.002" in said
    history = read_history(space.root / "runs/protected/doors")
    assert all("loss/anchor" in step for step in history)
    watched = [history[-1][f"earlier/{part}/probe:own_text"] for part in ("value", "change", "slipped")]
    base, trained = summary.probes[0].values
    assert watched == pytest.approx([trained, trained - base, 0], abs=0.02)


def test_the_probe_shows_from_the_base_on_wherever_results_do(space, unprotected, tmp_path, capsys):
    summary, folder = unprotected[0], space.root / "runs/unprotected"
    [probe], client = summary.probes, Tracker(space).client
    show_results(plain_console(), summary, folder / "report.html")
    export_agent(StoredAgent.of_run(folder), tmp_path / "agent", space.root)
    terminal, report = capsys.readouterr().out, (folder / "report.html").read_text()
    for page in (terminal, report, (tmp_path / "agent/README.md").read_text()):
        assert all(f"{value:.2f}" in page for value in probe.values)
    assert all("The last agent has lost general ability" in page for page in (terminal, report))
    [run] = (one for one in tracked_runs(client, "run") if one.info.run_name == "unprotected")
    logged = client.get_metric_history(run.info.run_id, "probe/loss/own_text")
    assert [(one.step, one.value) for one in logged] == list(enumerate(probe.values))
    assert len(json.loads((folder / "base/probes.json").read_text())["probes"]["own_text"]["items"]) == probe.items


def test_compare_gives_the_paired_difference_on_the_probe(space, unprotected, protected):
    [difference] = compare(find_arms(["protected", "unprotected"], space.root)).probes
    expected = [run[0].probes[0].values[1] for run in (protected, unprotected)]
    assert [difference.baseline, difference.value] == pytest.approx(expected, abs=0.05)
    assert difference.verdict == "worse"


def test_a_changed_tolerance_judges_the_same_run_again_and_a_fallen_champion_is_named(space, unprotected):
    settings = ("method.retention.kind=none", "probes=[{kind: own_text, tolerance: 100}]")
    summary, _, champion = finished(space, "unprotected", *settings)
    assert (summary.lost_abilities, champion.tags["stage"]) == ([], "doors")
    summary, said, champion = finished(space, "unprotected", settings[0])
    assert summary.lost_abilities
    assert "It is still the champion from an earlier run, but it has lost general ability" in said
