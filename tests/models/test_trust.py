"""Loading a model runs none of its code, unless model.trust_remote_code is set."""

import json
from pathlib import Path

import pytest
import torch

from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.models.embedder import TextEmbedder
from ratchet.models.loading.inspection import check_lora_targets
from ratchet.models.policy import Policy

OWN_CODE = """
from pathlib import Path
from transformers import Qwen3Config, Qwen3ForCausalLM, Qwen3Model

Path({trace!r}).touch()

class OwnConfig(Qwen3Config):
    model_type = "own"

class OwnModel(Qwen3Model):
    config_class = OwnConfig

class OwnLM(Qwen3ForCausalLM):
    config_class = OwnConfig
"""
LOADERS = {
    "policy": lambda settings: Policy.load(settings.name, settings),
    "adapter": lambda settings: Policy.load(Path(settings.name).with_name("adapter"), settings),
    "shape": check_lora_targets,
    "embedder": lambda settings: TextEmbedder(settings.name, torch.device("cpu"), settings.trust_remote_code)("door"),
}


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def settings(policy, tmp_path, monkeypatch):
    """Of a model whose code leaves the file `ran`, with an adapter beside it."""
    monkeypatch.setattr("builtins.input", lambda *_: "yes")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = tmp_path / "own"
    settings = ModelSettings(name=str(folder), device="cpu", lora={"rank": 2, "targets": ["q_proj"]})
    policy.save(folder)
    Policy.load(folder, settings).save(tmp_path / "adapter")
    for carried in ("config.json", "model.safetensors"):
        (tmp_path / "adapter" / carried).unlink()
    edit(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=str(folder))
    (folder / "own.py").write_text(OWN_CODE.format(trace=str(tmp_path / "ran")))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel", "AutoModelForCausalLM": "own.OwnLM"}
    edit(folder / "config.json", model_type="own", auto_map=classes)
    return settings


@pytest.mark.parametrize("loader", LOADERS)
def test_a_models_code_runs_only_when_it_is_trusted(settings, loader, tmp_path):
    with pytest.raises(RatchetError, match=r"code of its own.*model\.trust_remote_code"):
        LOADERS[loader](settings)
    assert not (tmp_path / "ran").exists()
    LOADERS[loader](settings.model_copy(update={"trust_remote_code": True}))
    assert (tmp_path / "ran").exists()


def test_weights_that_would_call_a_function_are_refused(policy, tmp_path):
    class Call:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    policy.save(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": Call()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(RatchetError, match="more than tensors"):
        Policy.load(tmp_path, ModelSettings(device="cpu"))
    assert not (tmp_path / "ran").exists()
