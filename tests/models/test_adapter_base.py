"""An adapter is only ever put on the base that it was trained on, wherever its workspace now lies."""

import json
import shutil

import pytest
from huggingface_hub import constants

from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.loading.adapter_base import base_of
from ratchet.models.loading.inspection import model_identity
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.vllm_sampler import _weights_for_servers, open_vllm
from ratchet.models.shape import shape_of
from ratchet.storage.files import content_digest, write_json
from tests.models.tiny_models import save_model

LORA = ModelSettings(device="cpu", threads=1, lora={"rank": 2})
ADAPTER, BASE = "runs/first/stage/model", "models/base"
LOADERS = [
    lambda adapter: Policy.load(adapter, LORA),
    lambda adapter: load_codec(adapter, LORA),
    lambda adapter: open_vllm(adapter, LORA, VllmSettings()),
    lambda adapter: model_identity(str(adapter)),
    lambda adapter: shape_of(ModelSettings(name=str(adapter))),
]


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def record_run(root, name, identity):
    record = {"settings": {"model": {"name": name}}, "identity": {"model": {"name": identity}}}
    write_json(root / "runs/first/run.json", record)


def embeddings(source):
    return Policy.load(source, LORA).model.get_input_embeddings().weight


@pytest.fixture(params=["pinned", "known to its run only"])
def root(request, tmp_path):
    root = tmp_path / "workspace"
    save_model(root / BASE)
    (root / "params.yaml").touch()
    Policy.load(root / BASE, LORA).save(root / ADAPTER)
    if request.param != "pinned":
        (root / ADAPTER / "base.json").unlink()
        record_run(root, BASE, content_digest(root / BASE))
    return root


@pytest.mark.parametrize(
    "change", [lambda base: save_model(base, seed=1), lambda base: edit(base / "config.json", rms_norm_eps=0.1)]
)
def test_every_loader_refuses_a_changed_base(root, change):
    change(root / BASE)
    for load in LOADERS:
        with pytest.raises(RatchetError, match=r"is not the one that the adapter .* was trained on"):
            load(root / ADAPTER)


def test_the_registrys_copy_of_an_adapter_refuses_a_changed_base(root):
    fetched = shutil.copytree(root / ADAPTER, root / ".ratchet/store/agent/model")
    write_json(fetched.parent / "agent.json", {"settings": {"model": {"name": BASE}}})
    assert base_of(fetched).source == str(root / BASE)
    save_model(root / BASE, seed=1)
    with pytest.raises(RatchetError, match="is not the one that the adapter"):
        base_of(fetched)


@pytest.mark.parametrize("root", ["pinned"], indirect=True)
def test_a_new_readme_is_no_change(root):
    (root / BASE / "README.md").write_text("Notes.")
    assert embeddings(root / ADAPTER).equal(embeddings(root / BASE))


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_the_base_is_taken_from_the_workspace_where_the_adapter_now_lies(root, relocate):
    expected, new = embeddings(root / BASE), root.with_name("elsewhere")
    relocate(root, new)
    save_model(root / BASE, seed=1)
    assert embeddings(new / ADAPTER).equal(expected)
    Policy.load(new / ADAPTER, LORA).save(new / "next")
    assert json.loads((new / "next/adapter_config.json").read_text())["base_model_name_or_path"] == str(new / BASE)
    assert json.loads((new / "next/base.json").read_text())["in_workspace"] == BASE


def test_an_adapter_outside_a_moved_workspace_finds_the_base_from_within_it(root, tmp_path, monkeypatch):
    adapter = shutil.copytree(root / ADAPTER, tmp_path / "adapter")
    moved = root.rename(tmp_path / "moved")
    with pytest.raises(RatchetError, match="is not there any more"):
        base_of(adapter)
    monkeypatch.chdir(moved)
    assert base_of(adapter).source == str(moved / BASE)


def test_a_base_outside_the_workspace_is_not_confused_with_one_of_its_name_inside(tmp_path):
    root = save_model(tmp_path / "workspace/base", seed=1).parent
    (root / "params.yaml").touch()
    Policy.load(save_model(tmp_path / "base"), LORA).save(root / ADAPTER)
    assert base_of(root / ADAPTER).source == str(tmp_path / "base")


@pytest.mark.parametrize("has_revision", [True, False])
def test_a_hub_base_stays_at_its_revision_when_the_hub_moves_on(tmp_path, monkeypatch, has_revision):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached, first, second = tmp_path / "hub/models--maker--tiny", "a" * 40, "b" * 40
    (cached / "refs").mkdir(parents=True)
    for seed, commit in enumerate([first, second]):
        save_model(cached / "snapshots" / commit, seed=seed)
    (cached / "refs/main").write_text(first)
    Policy.load("maker/tiny", LORA).save(adapter := tmp_path / ADAPTER)
    assert json.loads((adapter / "adapter_config.json").read_text())["revision"] == first
    assert _weights_for_servers(base_of(adapter)) == "maker/tiny"
    if not has_revision:
        edit(adapter / "adapter_config.json", revision=None)
        record_run(tmp_path, "maker/tiny", f"maker/tiny@{first}")

    (cached / "refs/main").write_text(second)

    assert embeddings(adapter).equal(embeddings(cached / "snapshots" / first))
    assert not embeddings(adapter).equal(embeddings("maker/tiny"))
    assert _weights_for_servers(base_of(adapter)) == str(cached / "snapshots" / first)
