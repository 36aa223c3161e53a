import shutil
import subprocess

import pytest

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.layers import read_layer, write_yaml
from ratchet.config.operations import PublishSettings
from ratchet.config.workspace import Workspace
from ratchet.storage.files import content_digest
from ratchet.tasks.tracking.lineage import dvc_hashes
from ratchet.tasks.tracking.recorded_files import RecordedFiles
from ratchet.tasks.tracking.tracker import Tracker
from ratchet.tasks.tracking.versioning import publish, record_raw_data, slug
from tests.chat.scripted import SUMS, write_rows
from tests.chat.test_published import openai_form
from tests.helpers import REPOSITORY, Noted, Stopping, dvc, git, put_under_dvc, run_plainly, tracked_runs
from tests.models.tiny_models import save_model

PARAMS = """
model: {name: tiny, device: cpu, threads: 1}
prompt: {max_reply_tokens: 2}
envs: {sums: {use: dataset, file: sums, demonstrations: shown.jsonl, evaluation_tasks: 2}}
method: {retention: {kind: none}}
train: {steps: 2, tasks: 2, group_size: 2, validate_every: null}
stages:
- {env: sums, name: plain}
- {env: sums, name: skilled, method: {skills: {kind: static, bank: bank.json}}}
probes: [{kind: own_text, samples: 0}]
registry: {enabled: false}
publish: {push: true}
"""
BANK = '{"general_skills": [{"skill_id": "a", "title": "Add", "principle": "Add them.", "when_to_apply": "Always."}]}'


@pytest.fixture
def remote(tmp_path):
    return tmp_path / "remote"


@pytest.fixture
def with_remote(tmp_path, remote):
    workspace = put_under_dvc(Workspace(tmp_path / "my wörk"))
    with (workspace.root / ".dvc/config").open("a") as config:
        config.write(f"    remote = folder\n['remote \"folder\"']\n    url = {remote}\n")
    return workspace


def fetch(workspace, hashes):
    """Get each hash from the remote as docs/dvc.md shows, with nothing in DVC's cache."""
    shutil.rmtree(workspace.root / ".dvc/cache")
    outs = [{"path": f"fetched-{md5}", "hash": "md5", "md5": md5} for md5 in set(hashes)]
    write_yaml(workspace.root / "fetched.dvc", {"outs": outs}, "")
    dvc("pull", "fetched.dvc", cwd=workspace.root)
    return {out["md5"]: workspace.root / out["path"] for out in outs}


@pytest.mark.slow
def test_each_hash_that_a_run_records_can_be_fetched_though_it_never_ends(with_remote):
    root = with_remote.root
    save_model(root / "tiny", max_position_embeddings=4096)
    (root / "sums").mkdir()
    write_rows(root / "sums/rows.jsonl", SUMS)
    write_rows(root / "shown.jsonl", [openai_form(n, {"a": n}, id=f"s{n}") for n in range(30)])
    (root / "bank.json").write_text(BANK)
    (root / "params.yaml").write_text(PARAMS)
    (with_remote.raw_data / "custom/new.txt").write_text("data.dvc does not know of this")
    pointer = (root / "data.dvc").read_text()
    with pytest.raises(KeyboardInterrupt):
        run_plainly(with_remote, progress=Stopping("skilled", 1))

    client = Tracker(with_remote).client
    parent, *stages = (
        {tag: md5 for tag, md5 in run.data.tags.items() if tag.startswith("dvc.")}
        for run in (*tracked_runs(client, "run"), *tracked_runs(client, "stage"))
    )
    assert {"dvc.bank", "dvc.dataset.sums"} <= stages[0].keys()
    assert {"dvc.starting_bank", "dvc.seed_bank"} <= stages[1].keys()
    fetched = fetch(with_remote, [md5 for tags in (parent, *stages) for md5 in tags.values()])
    assert dvc_hashes(with_remote, fetched) == {f"dvc.{md5}": md5 for md5 in fetched}
    named = {"data": "data/raw", "dataset.sums": "sums", "own_demonstrations.sums": "shown.jsonl"}
    for tag, path in (named | {"seed_bank.sums": "bank.json"}).items():
        assert content_digest(fetched[parent[f"dvc.{tag}"]]) == content_digest(root / path)
    assert (root / "data.dvc").read_text() == pointer


def test_a_file_that_an_outage_held_back_is_pushed_later_as_it_was_then(with_remote, remote):
    (file := with_remote.root / "rows.jsonl").write_text("first")
    [md5] = dvc_hashes(with_remote, {"rows": file}).values()
    remote.write_text("A file stands where the remote's folder should be.")
    files = RecordedFiles(with_remote, PublishSettings(push=True), noted := Noted())
    files.send([file])
    assert noted.said[0].startswith("DVC's remote did not take")
    with pytest.raises(OutageError):
        files.deliver()
    file.write_text("second")
    remote.unlink()
    files.deliver()
    RecordedFiles(with_remote, PublishSettings(), noted).send([file])
    assert {one.parent.name + one.name: one.read_text() for one in remote.glob("files/md5/*/*")} == {md5: "first"}


@pytest.mark.slow
def test_a_file_is_published_even_after_the_cache_is_lost(with_remote):
    (bank := with_remote.root / "skills.json").write_text("a bank")
    files = {"skills": {"stage 1.0": bank}}
    [pointer] = publish(with_remote, files, False, Noted())
    assert pointer.name == f"{slug('stage 1.0')}-{content_digest(bank)[:12]}.json.dvc"
    shutil.rmtree(with_remote.root / ".dvc/cache")
    assert publish(with_remote, files, True, Noted()) == [pointer]
    md5 = read_layer(pointer)["outs"][0]["md5"]
    assert fetch(with_remote, [md5])[md5].read_text() == "a bank"


@pytest.mark.parametrize("ignored", [(REPOSITORY / ".gitignore").read_text(), "data/\n.ratchet\nruns\n"])
def test_where_git_ignores_the_published_files_they_are_cached_and_git_sees_no_change(tmp_path, ignored):
    workspace = put_under_dvc(Workspace(tmp_path / "work"))
    (workspace.root / ".gitignore").write_text(ignored)
    before = git("status", "--porcelain", cwd=workspace.root)
    (bank := workspace.root / "runs/one/skills.json").parent.mkdir(parents=True)
    bank.write_text("a bank")
    assert publish(workspace, {"skills": {"stage": bank}}, True, Noted()) == []
    assert git("status", "--porcelain", cwd=workspace.root) == before
    [md5] = dvc_hashes(workspace, {"bank": bank}).values()
    assert (workspace.root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).read_text() == "a bank"


@pytest.mark.parametrize(("folder", "has_its_own"), [("kept/work", False), ("scratch/work", True)])
def test_a_workspace_uses_the_repository_around_it_unless_that_ignores_it(tmp_path, folder, has_its_own):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_text("/scratch/\n")
    root = put_under_dvc(Workspace(tmp_path / folder)).root
    assert ((root / ".git").exists(), "md5:" in (root / "data.dvc").read_text()) == (has_its_own, True)


def test_when_dvc_fails_the_message_has_its_reason(tmp_path):
    workspace = put_under_dvc(Workspace(tmp_path / "work"))
    (workspace.root / "data.dvc").write_text("outs: 3\n")
    with pytest.raises(RatchetError, match="validation failed"):
        record_raw_data(workspace)
