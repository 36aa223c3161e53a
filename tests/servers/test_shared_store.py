import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from ratchet.common.errors import OutageError
from ratchet.storage.files import content_digest
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.sharing.shared_store import SharedStore
from tests.helpers import Noted, make_workspace, trained_stage

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def s3(servers, monkeypatch, request):
    for name, value in servers.items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("RATCHET_STORE_URL", f"s3://ratchet/{request.node.originalname}")
    return boto3.client("s3")


def keys(s3, request):
    listing = s3.list_objects_v2(Bucket="ratchet", Prefix=f"{request.node.originalname}/")
    return [found["Key"] for found in listing.get("Contents", ())]


def trained(workspace, on_step=lambda history: None):
    progress = Noted()
    return trained_stage(
        workspace, "train={steps: 6, checkpoint_every: 2}", on_step=on_step, progress=progress
    ), progress


def test_a_worker_on_another_disk_goes_on_from_the_checkpoint_and_a_third_trains_nothing(tmp_path, monkeypatch):
    def dies_in_step_five(history):
        if len(history) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(make_workspace(tmp_path / "first"), dies_in_step_five)
    shutil.rmtree(tmp_path / "first" / ".ratchet")
    steps = []
    resumed, progress = trained(make_workspace(tmp_path / "second"), lambda history: steps.append(len(history)))
    assert (steps, progress.titles) == ([5, 6], ["Training: ColourDoors"])
    fetched, progress = trained(make_workspace(tmp_path / "third"))
    assert (progress.titles, content_digest(fetched)) == ([], content_digest(resumed))

    monkeypatch.delenv("RATCHET_STORE_URL")
    unbroken, _ = trained(make_workspace(tmp_path / "unbroken"))
    assert content_digest(unbroken / "model") == content_digest(resumed / "model")


def test_a_worker_gives_up_its_own_checkpoint_for_a_later_one(tmp_path):
    first, second, steps = make_workspace(tmp_path / "first"), make_workspace(tmp_path / "second"), []

    def step(history):
        steps.append(len(history))
        if len(steps) in (3, 6):
            raise KeyboardInterrupt

    for workspace in (first, second):
        with pytest.raises(KeyboardInterrupt):
            trained(workspace, step)
    trained(first, step)
    assert steps == [1, 2, 3, 3, 4, 5, 5, 6]


def test_a_half_finished_upload_is_never_read(s3, tmp_path, monkeypatch, request):
    store, files = SharedStore.named(), {name: tmp_path / name for name in "ab"}
    for name, file in files.items():
        file.write_text(name)
    upload = store._s3.upload_file

    def dies_after_one(*arguments):
        upload(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(store._s3, "upload_file", dies_after_one)
    with pytest.raises(KeyboardInterrupt):
        store.upload("x", files)
    assert len(keys(s3, request)) == 1
    assert not store.download("x", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("damage", ["changed", "lost", "escaping", "garbled", "empty"])
def test_a_damaged_result_is_computed_again_and_repaired(s3, tmp_path, request, damage):
    built, job = [], (None, damage, lambda folder: built.append((folder / "weights").write_text("right")))
    Runner(make_workspace(tmp_path / "first")).result(*job)
    found = [key for key in keys(s3, request) if f"/{damage}/" in key]
    blob, manifest = min(found), max(found)
    if damage == "lost":
        s3.delete_object(Bucket="ratchet", Key=blob)
    else:
        escaping = json.dumps({"version": 1, "files": {"../../out": blob.rpartition("/")[2]}})
        body = {"changed": "wrong", "escaping": escaping, "garbled": "{", "empty": '{"version": 1}'}[damage]
        s3.put_object(Bucket="ratchet", Key=blob if damage == "changed" else manifest, Body=body.encode())
    for name in ("second", "third"):
        result = Runner(make_workspace(tmp_path / name)).result(*job)
        assert ((result / "weights").read_text(), len(built)) == ("right", 2)
    assert not list(tmp_path.rglob("out"))


def test_weights_that_were_written_to_reach_no_other_worker(tmp_path):
    def build(folder):
        built.append((folder / "model.safetensors").write_text("right"))

    built, first, shared = [], Runner(make_workspace(tmp_path / "first")), SharedStore.named()
    (file := first.workspace.store.get("stage", build) / "model.safetensors").chmod(0o600)
    file.write_text("wrong")
    first.share(lambda: "stage")
    first.deliver()
    assert not shared.has("results/stage")
    shared.upload("results/stage", {one.name: one for one in file.parent.iterdir()})
    result = Runner(make_workspace(tmp_path / "second")).result(None, "stage", build)
    assert ((result / file.name).read_text(), len(built)) == ("right", 2)


def test_what_an_upload_replaces_is_deleted_past_the_thousand_keys_of_one_listing(s3, tmp_path, request):
    store, prefix = SharedStore.named(), request.node.originalname
    with ThreadPoolExecutor(8) as threads:
        [*threads.map(lambda n: s3.put_object(Bucket="ratchet", Key=f"{prefix}/x/{n}", Body=b""), range(1005))]
    (file := tmp_path / "weights").write_text("new")
    store.upload("x", {"weights": file}, replace=True)
    assert (len(keys(s3, request)), store.download("x", tmp_path / "copy")) == (2, True)
    store.delete("x")
    assert keys(s3, request) == []


def test_a_bucket_that_is_not_there_is_named():
    with pytest.raises(OutageError, match="s3://nowhere/x"):
        SharedStore("s3://nowhere/x")
