"""Whole runs without Prefect: what they register, record and publish, and how others go on from them."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
from mlflow.exceptions import MlflowException

from ratchet.common.errors import RatchetError
from ratchet.config.layers import read_layer
from ratchet.config.operations import RegistrySettings
from ratchet.config.workspace import Workspace
from ratchet.storage.files import content_digest
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.experiments.reevaluation import Reading, reevaluate
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.registry import Registry, recorded_success
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, Noted, door_stages, git, make_workspace, put_under_dvc, run_plainly, tracked_runs
from tests.results.measured_runs import cell

LEARNS = "train={steps: 25, learning_rate: 2.0e-3}"
UNREGISTERED = "registry.enabled=false"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    workspace = put_under_dvc(make_workspace(tmp_path_factory.mktemp("run") / "my wörk space"))
    run_plainly(workspace, LEARNS, door_stages("first", "second"), "stages.1.train.learning_rate=1e-12", name="main")
    return workspace


@pytest.fixture(scope="module")
def client(home):
    return Tracker(home).client


@pytest.fixture
def registry(home, client):
    return Registry(client, home, "ratchet")


def test_each_stage_is_a_version_and_only_an_improvement_is_promoted(home, registry):
    first, second = registry.versions()[:2]
    assert registry.champion().version == first.version
    assert (first.tags["promoted"], second.tags["promoted"]) == ("true", "false")
    assert first.description.startswith(f"On validation, against base: {DOORS} improved")
    assert second.description.startswith(f"On validation, against version 1: {DOORS} did not improve")
    fetched, kept = StoredAgent.of(registry.download(first)).snapshot, home.root / "runs" / "main" / "first"
    assert content_digest(fetched.bank.parent / "model") == content_digest(kept / "model")
    assert fetched.bank.read_bytes() == (kept / "skills.json").read_bytes()


def test_a_copied_or_moved_workspace_keeps_its_champion_and_writes_nowhere_else(home, tmp_path):
    def files_of(workspace):
        return sorted((workspace.private / "mlflow-artifacts").rglob("*"))

    before, copy = files_of(home), Workspace(shutil.copytree(home.root, tmp_path / "a cöpy"))
    run_plainly(copy, "train.steps=1", name="in-the-copy")
    assert files_of(home) == before
    moved = Workspace(copy.root.rename(tmp_path / "moved"))
    shutil.rmtree(moved.store.root)
    champion = require_agent("models:/ratchet@champion", moved)
    assert content_digest(Path(champion.snapshot.model)) == content_digest(home.root / "runs/main/first/model")
    assert Registry(Tracker(moved).client, moved, "ratchet").champion().source.startswith(moved.root.as_uri())
    assert not copy.root.exists()


def test_a_run_of_another_environment_does_not_displace_a_champion_that_knows_more(home, registry):
    (home.root / "other.py").write_text("from colour_doors import ColourDoors\n\nclass Other(ColourDoors): ...\n")
    run_plainly(home, "stages=[{env: 'other:Other'}]", "train.steps=1", name="other")
    assert re.search(f"{DOORS} fell by .* points against version 1", registry.versions()[-1].description)
    assert int(registry.champion().version) == 1


def test_a_connection_lost_as_the_model_is_first_registered_only_delays_it(home, client, monkeypatch):
    def lose_once(*_):
        monkeypatch.undo()
        raise MlflowException("Connection reset by peer")

    monkeypatch.setattr(type(client), "create_registered_model", lose_once)
    run_plainly(home, door_stages("a"), "train.steps=1", "registry.name=delayed", name="delayed")
    assert len(Registry(client, home, "delayed").versions()) == 1


def test_runs_record_the_commit_and_dvcs_own_hashes(home, client):
    [pointer] = home.root.glob("data/published/demonstrations/colour_doors*.dvc")
    [published], [data] = read_layer(pointer)["outs"], read_layer(home.root / "data.dvc")["outs"]
    parent, stage = tracked_runs(client, "run")[0].data.tags, tracked_runs(client, "stage")[0].data.tags
    for tags in (parent, stage):
        assert tags["mlflow.source.git.commit"] == git("rev-parse", "HEAD", cwd=home.root).strip()
        assert tags["dvc.data"] == data["md5"]
    assert parent["dvc.demonstrations.colour_doors_ColourDoors"] == stage["dvc.demonstrations"] == published["md5"]
    assert stage["dvc.bank"] == hashlib.md5((home.root / "runs/main/first/skills.json").read_bytes()).hexdigest()
    assert list(home.root.glob(f".dvc/cache/files/md5/{published['md5'][:2]}/{published['md5'][2:]}"))


def test_sampled_episodes_are_traces_with_a_span_for_each_turn(client):
    stage = tracked_runs(client, "stage")[0]
    traces = client.search_traces(locations=[stage.info.experiment_id], run_id=stage.info.run_id)
    assert traces
    for trace in traces:
        root, *turns = trace.data.spans
        assert root.inputs == {"goal": "Leave by the right door."}
        assert len(turns) == root.outputs["turns"] > 0


@pytest.mark.parametrize(
    ("before", "now", "episodes", "ending"),
    [
        (0.975, 0.175, 40, "It has fallen past the tolerance."),
        (0.7, 0.62, 50, "That is within noise."),
        (0.7, 0.62, 1000, "It has fallen past the tolerance."),
        (0.7, 0.66, 100_000, "when promoted."),
        (None, 0.1, 40, "10.0 now."),
    ],
)
def test_a_champion_has_fallen_only_past_both_the_tolerance_and_noise(before, now, episodes, ending):
    reading = Reading("a", now, before, episodes, tolerance=0.05)
    assert (str(reading).endswith(ending), reading.has_fallen) == (True, "fallen" in ending)


def test_the_champion_is_measured_afresh_and_a_fall_is_recorded(home, registry, monkeypatch):
    progress, before = Noted(), recorded_success(registry.champion())
    [reading] = reevaluate(Runner(home, progress), RegistrySettings())
    assert (reading.now, reading.has_fallen, len(progress.titles)) == (before[DOORS], False, 1)

    monkeypatch.setattr(Runtime, "measure", lambda *_: cell("1" + "0" * 39))
    assert reevaluate(Runner(home), RegistrySettings())[0].has_fallen
    assert registry.champion().tags["fallen"] == DOORS
    assert reevaluate(Runner(home), RegistrySettings(name="unknown")) == []


def test_a_finished_run_is_extended_under_its_name_in_the_same_mlflow_run(home, client):
    first, progress = run_plainly(home, door_stages("a"), UNREGISTERED, name="grows"), Noted()
    longer = run_plainly(home, door_stages("a", "b"), UNREGISTERED, name="grows", progress=progress)
    assert (progress.trained(), longer.tracked.id) == (["b"], first.tracked.id)
    assert json.loads(longer.folder.metrics.read_text())["rows"] == ["base", "a", "b"]
    assert client.get_run(first.tracked.id).data.params["stages.1.name"] == "b"
    with pytest.raises(RatchetError, match=r"stages\.0\.name: was 'a', now 'c'"):
        run_plainly(home, door_stages("c", "b", "d"), name="grows")


def test_a_branch_needs_only_the_other_runs_folder(home, tmp_path):
    elsewhere, progress = make_workspace(tmp_path / "elsewhere"), Noted()
    shutil.copytree(home.root / "runs" / "main", elsewhere.root / "runs" / "main")
    branch = run_plainly(elsewhere, door_stages("third"), UNREGISTERED, origin="main/first", progress=progress)
    assert (progress.trained(), "Base model" in progress.titles) == (["third"], False)
    theirs, ours = (
        json.loads((at / "metrics.json").read_text()) for at in (home.root / "runs/main", branch.folder.path)
    )
    assert (ours["rows"], ours["success"][:2]) == (["base", "first", "third"], theirs["success"][:2])


@pytest.mark.parametrize(
    ("origin", "setting", "message"),
    [
        ("mian", "seed=0", "Did you mean main?"),
        ("main/third", "seed=0", "It has: base, first, second"),
        ("main", door_stages("second"), "--from main/first"),
        ("main", "model.pocket.width=64", "cannot name another"),
    ],
)
def test_a_branch_that_makes_no_sense_is_refused(home, origin, setting, message):
    with pytest.raises(RatchetError, match=message):
        run_plainly(home, setting, origin=origin)


def test_an_adapter_on_the_pocket_base_is_whole_without_the_store(home, tmp_path):
    elsewhere = make_workspace(tmp_path / "elsewhere")
    lora = ("model.lora={rank: 2}", UNREGISTERED)
    runs = [run_plainly(one, *lora, door_stages("a"), name="lora").folder.path for one in (home, elsewhere)]
    assert len({content_digest(run / "a" / "model") for run in runs}) == 1
    shutil.rmtree(elsewhere.store.root)
    assert len(run_plainly(elsewhere, *lora, door_stages("b"), origin="lora").matrix) == 3
