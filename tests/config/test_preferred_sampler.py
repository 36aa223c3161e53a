import pytest

from ratchet.config.loading import as_layer, load_config, resolve
from ratchet.storage.store import identity


@pytest.fixture
def configure(workspace, monkeypatch, tmp_path):
    def configured(
        profile, *settings, installed=True, has_gpu=True, capability="9.0", params="stages: [{env: alfworld}]"
    ):
        (driver := tmp_path / f"nvidia-smi-{capability}").write_text(f"#!/bin/sh\necho {capability}\n")
        driver.chmod(0o755)
        monkeypatch.setattr("ratchet.config.engines.find_spec", lambda name: installed)
        monkeypatch.setattr("ratchet.config.engines.which", lambda program: has_gpu and str(driver))
        (workspace.root / "params.yaml").write_text(params)
        return load_config(workspace.root, profile, settings)

    return configured


@pytest.mark.parametrize(("profile", "with_vllm", "without"), [("gpu", 128, 64), ("tsrl-7b", 512, 128)])
def test_a_gpu_profile_takes_vllm_where_it_is_installed_and_records_it(
    configure, workspace, profile, with_vllm, without
):
    fast, plain = configure(profile), configure(profile, installed=False)
    assert (fast.engines.sampler.kind, fast.sampler_width) == ("vllm", with_vllm)
    assert (plain.engines.sampler.kind, plain.sampler_width) == ("torch", without)
    assert identity(fast.engines) != identity(plain.engines)
    assert resolve(as_layer(fast, workspace.root), workspace.root).engines == fast.engines


@pytest.mark.parametrize(
    "setting", ["engines.sampler.kind=torch", "model.device=cpu", "model.device=auto", "model.precision=float32"]
)
def test_vllm_is_not_forced_on_a_run_that_it_does_not_suit(configure, setting):
    assert configure("gpu", setting, has_gpu=False).engines.sampler.kind == "torch"


def test_the_users_own_sampler_outlasts_the_profile(configure):
    params = 'stages: [{env: alfworld}]\nengines: {sampler: {kind: vllm, urls: ["http://127.0.0.1:8000"], width: 9}}'
    config = configure("gpu", installed=False, params=params)
    assert (len(config.engines.sampler.urls), config.sampler_width) == (1, 9)


@pytest.mark.parametrize(
    ("arguments", "share"),
    [
        (["gpu"], 0.5),
        (["gpu", "engines.overlap=true"], 0.4),
        (["gpu", "engines.ray={}"], 0.85),
        (["cluster"], 0.85),
        (["gpu", "engines.overlap=true", "engines.sampler.gpu_memory_share=0.3"], 0.3),
    ],
)
def test_vllms_share_of_memory_suits_what_else_uses_its_gpu(configure, arguments, share):
    assert configure(*arguments).engines.sampler.gpu_memory_share == share


@pytest.mark.parametrize(("capability", "kind"), [("7.5", "torch"), ("8.0", "vllm"), ("12.0", "vllm")])
def test_vllm_is_preferred_only_on_a_gpu_that_has_bfloat16(configure, capability, kind):
    assert configure("gpu", capability=capability).engines.sampler.kind == kind
