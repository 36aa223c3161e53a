"""Weights are on a disk once, no change to them goes unnoticed, and `ratchet gc` removes only what nothing needs."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from ratchet.cli import shipping
from ratchet.cli.gc import gc
from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.config.workspace import Workspace
from ratchet.models.policy import Policy
from ratchet.results import garbage
from ratchet.results.branching import plan_run
from ratchet.results.garbage import collect_garbage
from ratchet.storage import weights
from ratchet.storage.files import LARGE_FILE_BYTES, content_digest, copy_folder, write_json, write_text
from ratchet.storage.usage import usage_of
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.runner import Runner
from tests.helpers import DOORS, Noted, Stopping, door_stages, make_workspace, run_plainly, weights_of

QUICK = (
    door_stages("a", "b", "c"),
    "train={schedule: constant, steps: 2, tasks: 2, checkpoint_every: 1}",
    f"envs={json.dumps({DOORS: {'evaluation_tasks': 2}})}",
)
WEIGHTS, CPU = "model/model.safetensors", ModelSettings(device="cpu")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A three-stage run whose versions have all been fetched from the registry."""
    workspace = make_workspace(tmp_path_factory.mktemp("disk") / "my wörk [space]")
    run_plainly(workspace, *QUICK, name="one")
    for number in (1, 2, 3):
        require_agent(f"models:/ratchet/{number}", workspace)
    return workspace


@pytest.fixture
def home(finished, tmp_path, monkeypatch):
    # Unlike shutil, cp keeps the hard links.
    subprocess.run(["cp", "-a", finished.root, root := tmp_path / finished.root.name], check=True)
    monkeypatch.chdir(root)
    return Workspace(root)


def untracked_run(home, *settings, name="one", origin=None, progress=None):
    progress = progress or Noted()
    execute(plan_run(home.root, "laptop", [*QUICK, *settings], origin, name), Runner(home, progress))
    return progress


def copies(*folders):
    """The files of weights that take space, with their number of names."""
    found = [file.stat() for folder in folders for file in folder.rglob("*.safetensors")]
    return {(status.st_dev, status.st_ino): status.st_nlink for status in found}


def overwrite(file):
    """As root can, or an editor that lifts the protection."""
    mode = file.stat().st_mode
    file.chmod(0o600)
    with file.open("r+b") as opened:
        opened.seek(-64, os.SEEK_END)
        opened.write(b"?" * 64)
    file.chmod(mode)


def stored(workspace, name, content=b"weights"):
    def build(folder):
        (folder / "model").mkdir()
        (folder / WEIGHTS).write_bytes(content + name.encode())

    return workspace.store.get(f"stage-{name * 24}", build)


def removed(workspace):
    return {one.folder for one in collect_garbage(workspace, dry_run=False).folders}


def test_a_finished_run_holds_one_copy_of_each_stages_weights_and_one_checkpoint(finished):
    run = finished.root / "runs/one"
    assert copies(finished.root).keys() == copies(run).keys()
    # The base is in the run and the store, and each stage is also registered and fetched.
    assert sorted(copies(run).values()) == [2, 4, 4, 4]
    assert len(list(finished.root.rglob("learner.pt"))) == 1
    assert not any(file.stat().st_mode & 0o222 for file in run.rglob("*.safetensors"))


def test_other_runs_share_the_weights_and_the_data_docs(home):
    untracked_run(home, door_stages("d"), name="branch", origin="one/b")
    assert len(copies(home.root)) == 5
    docs = [home.root / "runs" / name / "data-docs" for name in ("one", "branch")]
    assert usage_of(docs).size == usage_of(docs[:1]).size < 500_000
    linked = {link for page in docs[0].rglob("*.html") for link in re.findall(r'\./(static/[^"]+)"', page.read_text())}
    assert {docs[0] / link for link in linked} == set((docs[0] / "static/images").iterdir())


def test_saving_a_model_into_a_run_changes_no_other_copy(home):
    row, others = home.root / "runs/one/b", [home.store.root, home.private / "mlflow-artifacts"]
    before, policy = [content_digest(folder, "[!.]*") for folder in others], Policy.load(row / "model", CPU)
    with torch.no_grad():
        next(policy.model.parameters()).add_(1)
    policy.model.save_pretrained(row / "model")
    (row / "model/config.json").write_text((row / "model/config.json").read_text() + "\n")
    assert [content_digest(folder, "[!.]*") for folder in others] == before
    with pytest.raises(RatchetError, match=r"runs/one/b/model/model.safetensors is not the file that was trained"):
        untracked_run(home)
    assert Policy.load(shutil.copytree(row / "model", home.root / "mine"), CPU)
    shutil.rmtree(row)
    assert untracked_run(home).trained() == []
    assert len(copies(home.root / "runs", *others)) == 4


def test_a_write_into_shared_weights_is_refused_through_every_name_and_training_again_mends_it(home):
    row, export = home.root / "runs/one/c", home.root / "export"
    shipping.export("one", export)
    original, served = (row / WEIGHTS).read_bytes(), Policy.load(row / "model", CPU, training=False)
    loaded = weights_of(served)
    overwrite(row / WEIGHTS)
    assert torch.equal(weights_of(served), loaded)
    assert (export / "model.safetensors").read_bytes() == original
    assert (export / "model.safetensors").stat().st_mode & 0o200

    names = [file for file in home.root.rglob("*.safetensors") if file.samefile(row / WEIGHTS)]
    assert len(names) == 4
    for use in (
        *(lambda file=file: Policy.load(file.parent, CPU) for file in names),
        lambda: untracked_run(home),
        lambda: untracked_run(home, door_stages("d"), name="branch", origin="one"),
        lambda: shipping.export("one", home.root / "another"),
    ):
        with pytest.raises(RatchetError, match=r"not the file that was trained.*which have changed with it"):
            use()
    with pytest.raises(RatchetError, match="Version 3 of ratchet is damaged"):
        require_agent("models:/ratchet/3", home)

    shutil.rmtree(row)
    run_plainly(home, *QUICK, name="one", progress=(progress := Noted()))
    assert progress.trained() == ["c"]
    assert any(line.startswith("Something has written to") for line in progress.said)
    assert Path(require_agent("models:/ratchet/3", home).snapshot.model, "model.safetensors").samefile(row / WEIGHTS)
    assert (row / WEIGHTS).read_bytes() == original


def test_large_weights_are_read_again_only_after_a_write(workspace, monkeypatch):
    result, read, digest = stored(workspace, "a", bytes(LARGE_FILE_BYTES)), [], weights.file_digest
    monkeypatch.setattr(weights, "file_digest", lambda file: read.append(file) or digest(file))
    weights.share_result(result, copy := workspace.root / "copy", workspace.weight_folders)
    assert (weights.changed_weights(copy), read) == (None, [])
    os.utime(copy / WEIGHTS)
    assert (weights.changed_weights(result), read) == (None, [result / WEIGHTS])
    weights.share_result(result, copy, workspace.weight_folders)
    overwrite(copy / WEIGHTS)
    assert weights.changed_weights(result) == result / WEIGHTS


def test_no_run_is_linked_to_an_output_of_dvc(workspace):
    copy_folder(result := stored(workspace, "a"), output := workspace.root / "outputs/agents/a")
    weights.share_result(output, first := workspace.root / "runs/first/a", workspace.weight_folders)
    assert (first / WEIGHTS).samefile(result / WEIGHTS)
    for folder in (first, result):
        shutil.rmtree(folder)
    weights.share_result(output, first, workspace.weight_folders)
    assert list(copies(workspace.root).values()) == [1, 1]


def test_runs_on_another_file_system_have_one_copy_there(home):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        shutil.rmtree(runs := home.root / "runs")
        runs.symlink_to(other)
        assert runs.stat().st_dev != home.root.stat().st_dev
        assert [untracked_run(home, name=name).trained() for name in ("two", "three")] == [[], []]
        assert list(copies(Path(other)).values()) == [2] * 4
        assert not [folder for folder in removed(home) if folder.name.startswith(("stage-", "base-"))]
    with pytest.raises(RatchetError, match="Mount its disk"):
        removed(home)


def test_gc_keeps_all_that_finished_and_unfinished_runs_need(home):
    longer = "stages.2.train.steps=4"
    with pytest.raises(KeyboardInterrupt):
        untracked_run(home, longer, name="stopped", progress=Stopping("c", 2))
    # A sweep's trials are runs within its folder.
    (trials := home.root / "runs/swept/trials").mkdir(parents=True)
    (home.root / "runs/stopped").rename(trials / "0")
    assert removed(home) == set()
    (trials / "0").rename(home.root / "runs/stopped")
    assert untracked_run(home, longer, name="stopped").steps == [3, 4]


def test_gc_frees_what_a_deleted_run_left_and_keeps_its_registered_versions(home, capsys):
    shutil.rmtree(home.root / "runs/one")
    before, size = sorted(home.private.glob("*/[!.]*/**/*")), usage_of([home.root]).size
    gc(dry_run=True)
    assert sorted(home.private.glob("*/[!.]*/**/*")) == before
    shown = capsys.readouterr().out
    assert re.search(r"\.ratchet/resume +checkpoints +\d", shown)
    assert re.search(r"Would remove results \(\d+\), checkpoints \(1\), and free \d", shown)
    collected = collect_garbage(home, dry_run=False)
    assert [one.folder for one in collected.folders] == [home.root / at for at in re.findall(r"(?m)^  (\S+)$", shown)]
    assert size - usage_of([home.root]).size == collected.freed_bytes
    # MLflow has the Data Docs of the checks.
    assert {folder.name.partition("-")[0] for folder in home.store.root.glob("[!.]*")} == {"stage", "agent", "checks"}
    assert (len(copies(home.root)), list((home.private / "resume").iterdir())) == (3, [])
    assert Policy.load(require_agent("models:/ratchet/2", home).snapshot.model, CPU)
    gc()
    assert "There is nothing to remove." in capsys.readouterr().out


def test_gc_follows_every_kind_of_reference(workspace):
    root, results = workspace.root, {name: stored(workspace, name) for name in "01234567"}
    copy_folder(results["1"], root / "outputs/agents/first")
    write_json(root / "exported/adapter_config.json", {"base_model_name_or_path": str(results["2"] / "model")})
    write_json(results["2"] / "model/adapter_config.json", {"base_model_name_or_path": str(results["3"] / "model")})
    write_text(root / "profiles/mine.yaml", f"model: {{name: {results['4'].relative_to(root)}/model}}")
    write_json(root / "data/batches/first.json", {"agent": results["5"].name})
    (root / "data/model").symlink_to(results["6"] / "model")
    write_json(results["0"] / "model/adapter_config.json", {"base_model_name_or_path": str(results["7"] / "model")})
    index = workspace.store.get(f"corpus-{'0' * 24}", lambda folder: None)
    (left := results["1"].with_name(f".{results['1'].name}.x1y2z3w4")).mkdir()
    assert removed(workspace) == {results["0"], results["7"], left}
    assert set(workspace.store.root.iterdir()) == {index, workspace.store.root / ".locks", *map(results.get, "123456")}


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("runs/one/.trained.json", '{"version": 2, "attempts": {"a": 1}}', "is damaged"),
        ("runs/one/.trained.json", '{"version": 99}', "Upgrade Ratchet"),
        ("runs/one/run.json", "{", "run.json"),
        (f".ratchet/store/stage-{'a' * 24}/result.json", '{"version": 99}', "Upgrade Ratchet"),
    ],
)
def test_gc_removes_nothing_if_a_record_cannot_be_understood(workspace, file, text, message):
    results = [stored(workspace, name) for name in "0a"]
    write_text(workspace.root / file, text)
    with pytest.raises(RatchetError, match=message):
        removed(workspace)
    assert all(map(Path.is_dir, results))


@contextmanager
def another_process_using(result):
    """It prints whether the result is there, and then lives until it is killed."""
    code = "import sys; from pathlib import Path; from ratchet.storage.store import Store; at = Path(sys.argv[1]); "
    code += "print(Store(at.parent).has(at.name), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, result], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        try:
            yield user
        finally:
            user.kill()


def test_gc_leaves_what_a_running_process_uses_until_that_is_killed(workspace):
    used, other = stored(workspace, "a"), stored(workspace, "b")
    (checkpoints := workspace.private / "resume" / used.name).mkdir(parents=True)
    with another_process_using(used) as user:
        assert user.stdout.readline() == b"True\n"
        collected = collect_garbage(workspace, dry_run=False)
        assert ([one.folder for one in collected.folders], collected.in_use) == ([other], 2)
    assert removed(workspace) == {used, checkpoints}


def test_gc_keeps_what_a_run_came_to_need_while_it_looked(workspace, monkeypatch):
    result, look = stored(workspace, "a"), garbage.References

    def look_and_then_run(workspace):
        references = look(workspace)
        write_json(workspace.root / "runs/new/.trained.json", {"version": 2, "attempts": {"a": {"key": result.name}}})
        return references

    monkeypatch.setattr(garbage, "References", look_and_then_run)
    assert removed(workspace) == set()
