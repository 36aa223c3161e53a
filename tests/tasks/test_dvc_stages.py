"""DVC's stages in this process. tests/servers/test_dvc.py runs them through DVC itself."""

import pytest

from ratchet.storage.files import content_digest
from ratchet.tasks.experiments.dvc_stage import run_dvc_stage
from ratchet.tasks.graph.dvc_yaml import write_pipeline
from ratchet.tasks.graph.run import Run
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, DOORS_PARAMS, Noted, Stopping, tracked_runs, upgrade

PARAMS = DOORS_PARAMS.replace("tasks: 4", "tasks: 4, checkpoint_every: 1").partition("stages:")[0]
STAGES = f"stages: [{{env: '{DOORS}', name: a}}, {{env: '{DOORS}', name: b}}]\nregistry: {{enabled: false}}\n"


def step(workspace, name, progress=None):
    run_dvc_stage(workspace, "laptop", name, progress := progress or Noted())
    return progress


def stopping_after_training(measure):
    def measure_or_stop(run, row):
        if row:
            raise KeyboardInterrupt
        measure(run, row)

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


def test_a_stage_that_is_forced_trains_again_only_with_new_code(prepared, monkeypatch):
    output = prepared.root / "outputs/agents/a"
    assert step(prepared, "train-a").trained() == ["a"]
    before = content_digest(output)
    assert (step(prepared, "train-a").trained(), content_digest(output)) == ([], before)
    upgrade(monkeypatch)
    assert step(prepared, "train-a").steps == [1, 2, 3, 4]
