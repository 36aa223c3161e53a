"""DVC's stages in this process. tests/servers/test_dvc.py runs them through DVC itself."""

import shutil

import pytest

from ratchet.common.errors import RatchetError
from ratchet.results.arm_lookup import find_arms
from ratchet.results.branching import plan_run
from ratchet.results.comparison import compare
from ratchet.results.comparison_formats import tables
from ratchet.storage.files import content_digest, read_json
from ratchet.tasks.agents.evaluation import measure
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.experiments.dvc_stage import run_dvc_stage
from ratchet.tasks.graph.dvc_yaml import write_pipeline
from ratchet.tasks.graph.run import Run
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, DOORS_PARAMS, Noted, Stopping, door_stages, tracked_runs, upgrade

PARAMS = DOORS_PARAMS.replace("tasks: 4", "tasks: 4, checkpoint_every: 1").partition("stages:")[0]
STAGES = f"stages: [{{env: '{DOORS}', name: a}}, {{env: '{DOORS}', name: b}}]\nregistry: {{enabled: false}}\n"


def step(workspace, name, progress=None):
    run_dvc_stage(workspace, "laptop", name, progress := progress or Noted())
    return progress


def stopping_after_training(measure_row):
    def measure_or_stop(run, row):
        if row:
            raise KeyboardInterrupt
        measure_row(run, row)

    return measure_or_stop


@pytest.fixture
def prepared(workspace):
    (workspace.root / "params.yaml").write_text(PARAMS + STAGES)
    for name in write_pipeline(workspace, "laptop")[:3]:
        step(workspace, name)
    return workspace


def test_a_stage_is_tracked_as_it_trains_and_goes_on_after_an_upgrade(prepared, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        step(prepared, "train-a", Stopping("a", 3))
    client = Tracker(prepared).client
    [stage] = tracked_runs(client, "stage")
    assert (stage.info.status, stage.data.metrics["steps_done"] >= 1) == ("KILLED", True)

    upgrade(monkeypatch)
    with monkeypatch.context() as stopped, pytest.raises(KeyboardInterrupt):
        stopped.setattr(Run, "measure", stopping_after_training(Run.measure))
        step(prepared, "train-a", resumed := Noted())
    assert (resumed.steps, step(prepared, "train-a").steps) == ([4], [])
    assert [step(prepared, name).trained() for name in ("train-b", "report")] == [["b"], []]
    assert [one.data.metrics["steps_done"] for one in tracked_runs(client, "stage")] == [4, 4]
    [run] = prepared.root.glob("runs/*")
    assert content_digest(run / "b/model") == content_digest(prepared.root / "outputs/agents/b/model")
    monkeypatch.chdir(prepared.root)
    check_each_output_is_an_agent(prepared)
    check_outputs_that_do_not_belong_together(prepared)


def check_each_output_is_an_agent(workspace):
    root, success = workspace.root, read_json(workspace.root / "outputs/report/metrics.json")["success"]
    alone = shutil.copytree(root / "outputs/agents/a", root / "fetched")
    assert require_agent(str(alone), workspace).record.scores[DOORS].success == success[1][0]
    assert require_agent("outputs", workspace).snapshot.model == str(root / "outputs/agents/b/model")
    assert measure(workspace, "outputs/agents/base").summary.success == success[:1]
    export_agent(require_agent("outputs/agents/base", workspace), root / "exported", root)
    assert require_agent("exported", workspace).envs == [DOORS]

    for origin, rows in (("outputs/agents/base", ["base"]), ("outputs/agents/a", ["base", "a"])):
        plan = plan_run(root, "laptop", [], origin)
        assert plan.inherited == {row: root / "outputs/agents" / row for row in rows}
        assert [stage.name for stage in plan.config.stages] == ["a", "b"]
    with pytest.raises(RatchetError, match=r"as in --from outputs/agents/a\."):
        plan_run(root, "laptop", [], "outputs")

    comparison = compare(find_arms(["outputs/agents/a", "outputs/agents/b"], root))
    [difference] = comparison.differences
    assert [difference.baseline, difference.value] == pytest.approx([success[1][0], success[2][0]])
    *_, costs = tables(comparison)
    assert [(row[1], row[3]) for row in costs.rows] == [("64", "n/a"), ("128", "n/a")]


def check_outputs_that_do_not_belong_together(workspace):
    root = workspace.root
    (root / "params.yaml").write_text(PARAMS + STAGES.replace("name: a", "name: a, train: {steps: 1}"))
    step(workspace, "train-a")
    with pytest.raises(RatchetError, match="lacks the agent 'a' that b was trained from"):
        plan_run(root, "laptop", [door_stages("c")], "outputs/agents/b")
    for name in ("outputs", "outputs/agents/a"):
        with pytest.raises(RatchetError, match=r"does not describe the weights that are in .*agents/a"):
            find_arms([name, "outputs/agents/b"], root)
    shutil.rmtree(root / "outputs/report")
    with pytest.raises(RatchetError, match=r"report/run is missing.*`dvc pull`"):
        require_agent("outputs", workspace)


def test_a_stage_that_is_forced_trains_again_only_with_new_code(prepared, monkeypatch):
    output = prepared.root / "outputs/agents/a"
    assert step(prepared, "train-a").trained() == ["a"]
    before = content_digest(output)
    # DVC does not rerun a stage for what comes after it, so a forced one must not show that either.
    (prepared.root / "params.yaml").write_text(PARAMS + STAGES.replace("name: b", "name: c"))
    write_pipeline(prepared, "laptop")
    assert (step(prepared, "train-a").trained(), content_digest(output)) == ([], before)
    upgrade(monkeypatch)
    assert step(prepared, "train-a").steps == [1, 2, 3, 4]
    assert content_digest(output) == before
