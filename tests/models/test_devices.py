"""A GPU that does not work is reported, and never replaced in silence by something slower."""

import os
import sys

import pytest
import torch

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.models import packed_attention
from ratchet.models.devices import pick_device
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.sampling import pocket_pass, slots
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.slow_paths import announcing_to
from ratchet.tasks.engines.placement import Engines
from tests.helpers import REPOSITORY
from tests.loopback import run_on_loopback
from tests.models.tiny_models import save_model

ONE_GPU = "GPU 0: NVIDIA A10 (UUID: GPU-0)"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives this machine an nvidia-smi that prints the given text. torch's own CUDA really fails here."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine on which torch has no GPU")

    def equip(listing, visible=None):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return equip


@pytest.mark.parametrize(
    ("listing", "visible"),
    [(ONE_GPU, None), (ONE_GPU, "0,1"), (ONE_GPU, "GPU-0"), ("NVML: Driver/library version mismatch", None)],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_torchs_own_reason(machine, listing, visible):
    machine(listing, visible)
    with pytest.raises((AssertionError, RuntimeError)) as reason:
        torch.cuda.init()
    for name in ("auto", "cuda"):
        with pytest.raises(RatchetError, match=r"cannot use: .*set model\.device to cpu") as refusal:
            pick_device(name)
        assert str(reason.value)[:25] in str(refusal.value)
    assert pick_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("listing", "visible"), [("No devices found.", None), (ONE_GPU, ""), (ONE_GPU, "-1"), (ONE_GPU, "9")]
)
def test_with_no_visible_gpu_auto_is_the_cpu(machine, listing, visible):
    machine(listing, visible)
    assert pick_device("auto").type == "cpu"


def failing_with(error, monkeypatch):
    def fail(*_, **__):
        raise error

    for module in (packed_attention, slots, pocket_pass):
        monkeypatch.setattr(module, "scaled_dot_product_attention", fail)
    monkeypatch.setattr(pocket_pass, "embedding_bag", fail)


@pytest.mark.parametrize("engine", [TorchLearner, TorchSampler])
@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED for this size"),
        RuntimeError("No available kernel. Aborting execution."),
        NotImplementedError("Could not run 'aten::attend' with arguments from the 'CUDA' backend."),
    ],
)
def test_an_error_of_the_device_in_a_fast_path_is_raised(policy, monkeypatch, engine, error):
    failing_with(error, monkeypatch)
    with pytest.raises(type(error), match=str(error)[:12]):
        engine(policy)


def test_tensors_that_do_not_fit_each_other_mean_an_unsuitable_model(policy, monkeypatch):
    failing_with(RuntimeError("The size of tensor a (4) must match the size of tensor b (8)"), monkeypatch)
    with announcing_to((said := []).append):
        TorchSampler(policy)
    assert [message.rpartition(", so ")[2] for message in said] == ["it samples one episode at a time."]


@pytest.fixture
def soft_capped(tmp_path):
    return save_model(tmp_path / "model", "gemma2", head_dim=8)


def test_the_run_is_told_once_of_each_slow_path(workspace, soft_capped):
    engines = Engines(load_config(workspace.root, "laptop", ["model.device=cpu"]), (said := []).append)
    for opened in (engines.player, engines.frozen, engines.player):
        with opened(soft_capped):
            pass
    assert len(said) == len(set(said)) == 3
    assert "soft-capped attention" in said[0]


@pytest.mark.slow
def test_the_run_is_told_of_a_slow_path_that_a_worker_on_ray_takes(workspace, soft_capped, tmp_path):
    program = (
        "import sys, pathlib\nfrom ratchet.config.loading import load_config\n"
        "from ratchet.tasks.engines.placement import Engines\n"
        "sys.path.append(sys.argv[1]); root = pathlib.Path(sys.argv[1])\n"
        "config = load_config(root, 'laptop', ['model.device=cpu', 'engines.ray={address: local}'])\n"
        "engines = Engines(config, (root / 'said.txt').write_text)\n"
        "with engines.player(sys.argv[2]): pass\n"
        "engines.close()"
    )
    command = [sys.executable, "-c", program, workspace.root, soft_capped]
    run_on_loopback(command, cwd=REPOSITORY, env=os.environ | {"HOME": str(tmp_path)})
    assert "so it samples one episode at a time" in (workspace.root / "said.txt").read_text()
