"""A run that is given more steps, or whose code changes under it."""

import json
import shutil
from pathlib import Path

import pytest

from ratchet.common.errors import RatchetError
from ratchet.methods.settings import MethodSettings
from ratchet.results.history import read_history
from ratchet.results.measured import MeasuredRun
from ratchet.results.outcomes import read_outcomes
from ratchet.results.run_folder import open_run
from ratchet.storage.files import content_digest
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.graph import run as running
from ratchet.tasks.observers import tracking
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.registry import Registry
from ratchet.training.settings import TrainSettings
from tests.helpers import DOORS, Noted, Stopping, door_stages, make_workspace, run_plainly, upgrade

QUICK = (
    door_stages("a", "b"),
    "train={schedule: constant, tasks: 2}",
    "registry.enabled=false",
    f"envs={json.dumps({DOORS: {'evaluation_tasks': 2}})}",
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return make_workspace(tmp_path_factory.mktemp("continuation") / "my wörk [space]")


@pytest.fixture(autouse=True)
def without_dear_extras(monkeypatch):
    monkeypatch.setattr(tracking, "log_traces", lambda *_: None)
    monkeypatch.setattr(running, "render_report", lambda *_: "")


def run(home, name, *settings, progress=None):
    progress = progress or Noted()
    return run_plainly(home, *QUICK, *settings, name=name, progress=progress), progress


def stage_runs(run):
    client = run.tracked.client
    experiment = client.get_run(run.tracked.id).info.experiment_id
    return client.search_runs([experiment], f"tags.mlflow.parentRunId = '{run.tracked.id}' and tags.stage = 'b'")


def outcome(folder):
    history = [{name: one[name] for name in one if not name.startswith("speed/")} for one in read_history(folder)]
    return history, [content_digest(folder / part) for part in ("model", "skills.json", "memory.json")]


def test_more_steps_go_on_from_the_end_to_the_result_of_a_fresh_longer_run(home):
    first, _ = run(home, "longer")
    longer, progress = run(home, "longer", "stages.1.train.steps=6")
    assert (progress.steps, longer.tracked.id) == ([5, 6], first.tracked.id)
    [stage] = stage_runs(longer)
    assert sorted(one.step for one in first.tracked.client.get_metric_history(stage.info.run_id, "reward")) == [
        *range(6)
    ]
    assert stage.data.tags["now.train.steps"] == "6"
    assert len(list(home.private.glob("resume/**/step-*"))) == 1

    shutil.rmtree(longer.stage_result(1))
    fresh, progress = run(home, "fresh", "stages.1.train.steps=6")
    assert progress.steps == [*range(1, 7)]
    assert outcome(fresh.folder.path / "b") == outcome(longer.folder.path / "b")
    for change in ("stages.1.train.steps=5", "stages.0.train.steps=6"):
        with pytest.raises(RatchetError, match=change.partition("=")[0] + ": was"):
            run(home, "longer", "stages.1.train.steps=6", change)


def test_a_stage_whose_steps_depend_on_its_length_starts_again_and_says_why(home):
    run(home, "linear", "stages.1.train={steps: 2, schedule: linear, checkpoint_every: 1}")
    longer, progress = run(home, "linear", "stages.1.train={steps: 3, schedule: linear}")
    assert (progress.steps, len(stage_runs(longer))) == ([1, 2, 3], 2)
    assert any("sets the linear schedule" in line for line in progress.said)


def test_more_steps_cannot_cost_an_unfinished_stage_its_checkpoints(home):
    steps = "stages.1.train={{steps: {}, schedule: linear, checkpoint_every: 1}}".format
    with pytest.raises(KeyboardInterrupt):
        run(home, "typo", steps(4), progress=Stopping("b", 2))
    with pytest.raises(RatchetError, match="Give it 4 steps to go on"):
        run(home, "typo", steps(40))
    assert run(home, "typo", steps(4))[1].steps == [3, 4]


def test_a_stage_with_more_steps_leaves_its_earlier_version_whole(home):
    for steps in (2, 3):
        grown, _ = run(home, "registered", f"stages.1.train.steps={steps}", "registry.enabled=true")
    registry = Registry(grown.tracked.client, home, "ratchet")
    assert [
        len(read_history(Path(StoredAgent.of(registry.download(one)).snapshot.model).parent))
        for one in registry.versions()
    ] == [
        4,
        2,
        3,
    ]


def test_a_run_without_a_name_is_found_again_after_a_release_adds_a_setting(home):
    folder = run(home, None)[0].folder.path
    record = json.loads((folder / "run.json").read_text())
    for part in ("identity", "settings"):
        del record[part]["evaluation"]["temperature"]
    (folder / "run.json").write_text(json.dumps(record))
    older = folder.rename(folder.with_name("laptop-00000000"))
    assert run(home, None, "evaluation.temperature=0.123")[0].folder.path != older
    assert run(home, None)[0].folder.path == older


@pytest.mark.parametrize(
    ("method", "lasting"),
    [
        ({}, 25),
        ({"skills": {"kind": "slim"}}, 24),
        ({"skills": {"kind": "withdraw"}}, 0),
        ({"supervision": {"kind": "sft_then_rl"}}, 0),
        ({"supervision": {"kind": "sft_then_rl", "sft_steps": 3}}, 25),
        ({"backbone": {"kind": "none"}, "supervision": {"kind": "iterative_sft"}}, 20),
    ],
)
def test_only_steps_that_know_nothing_of_the_end_last(method, lasting):
    assert MethodSettings(**method).lasting_steps(TrainSettings(steps=25)) == lasting


@pytest.mark.slow
def test_an_upgrade_costs_an_unfinished_run_nothing_and_its_result_stays_its_own(home, monkeypatch):
    settings = "stages.1.train={steps: 5, checkpoint_every: 1}"
    with pytest.raises(KeyboardInterrupt):
        run(home, "upgraded", settings, progress=Stopping("b", 2))
    upgrade(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run(home, "upgraded", settings, progress=(progress := Stopping("b", 4)))
    assert (progress.trained(), progress.steps) == (["b"], [3, 4])
    assert any("has finished a, and keeps" in line for line in progress.said)
    assert any("This run goes on from it" in line for line in progress.said)
    mixed, progress = run(home, "upgraded", settings)
    assert (progress.steps, len(stage_runs(mixed))) == ([5], 1)
    assert not list(home.private.glob("resume/stage-*"))

    assert run(home, "other", settings)[1].trained() == ["a", "b"]


def stored_files(folder):
    return {file: file.read_bytes() for row in ("base", "a") for file in (folder / row).rglob("*") if file.is_file()}


def test_a_finished_stage_outlives_the_store_and_an_upgrade(tmp_path, monkeypatch):
    own = make_workspace(tmp_path / "own")
    first = run(own, "kept", door_stages("a"))[0]
    before = stored_files(first.folder.path)
    shutil.rmtree(own.store.root)
    progress = run(own, "kept")[1]
    assert progress.trained() == ["b"]
    repeated = ("Evaluating base", "Evaluating the agent after a ", "Base")
    assert not [title for title in progress.titles if title.startswith(repeated)]
    upgrade(monkeypatch)
    (first.folder.path / ".trained.json").unlink()
    assert run(own, "kept")[1].trained() == []
    assert stored_files(first.folder.path) == before

    shutil.rmtree(first.folder.path / "a")
    with pytest.raises(RatchetError, match="is gone, and b was trained from it"):
        run(own, "kept")


def test_a_run_that_is_measured_again_is_never_half_old_and_half_new(home, monkeypatch):
    folder = run(home, "whole")[0].folder.path
    before, measure = stored_files(folder), Runtime.measure

    def scoring_otherwise(runtime, agent, bank, name, title, split):
        if title == stop_at:
            raise KeyboardInterrupt
        found = measure(runtime, agent, bank, name, title, split)
        return found.model_copy(update={"outcomes": [one.model_copy(update={"score": 0.5}) for one in found.outcomes]})

    upgrade(monkeypatch, "one that scores otherwise")
    monkeypatch.setattr(Runtime, "measure", scoring_otherwise)
    stop_at = "b"
    with pytest.raises(KeyboardInterrupt):
        run(home, "whole")
    assert (stored_files(folder), MeasuredRun.read(folder).summary.name) == (before, "whole")

    stop_at = None
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(running.Run, "train", lambda *_: 1 / 0)
        run(home, "whole")
    assert {one.score for row in ("base", "a", "b") for one in read_outcomes(folder / row)[DOORS]} == {0.5}
    with pytest.raises(RatchetError, match="has not finished"):
        MeasuredRun.read(folder)


def test_two_writers_cannot_have_one_run(home):
    with open_run(home, "held", {}), pytest.raises(RatchetError, match="Another process is writing"):
        run(home, "held")
