"""`ratchet gpu-check` at toy size. No test looks at a time."""

import json
import math
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
import typer

from ratchet.cli.gpu_check import PartName, gpu_check
from ratchet.common.errors import RatchetError
from ratchet.config.gpu_memory import GB
from ratchet.models.learning.learner import TorchLearner
from tests import pretend_cuda
from tests.helpers import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore:`gradient_checkpointing_")


@pytest.fixture
def checked(samples, capsys):
    def records(*parts, device="cpu", passes=True):
        try:
            gpu_check(list(map(PartName, parts)), device, steps=1, games=samples / "alfworld", toy=True)
        except typer.Exit as stop:
            assert (stop.exit_code, passes) == (1, False)
        machine, *found, verdict = map(json.loads, capsys.readouterr().out.splitlines())
        assert (machine["part"], verdict["part"], verdict["passed"]) == ("machine", "verdict", passes)
        return found

    return records


@pytest.fixture
def gpu(monkeypatch):
    """It has 80 GB, of which the tensors take `peak`."""
    with pretend_cuda.pretend_gpu() as pretended:
        pretended.peak = 0
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "pretend")
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (79 * GB - pretended.peak, 80 * GB))
        for name in ("max_memory_allocated", "max_memory_reserved", "memory_reserved", "reset_peak_memory_stats"):
            monkeypatch.setattr(torch.cuda, name, lambda device: pretended.peak)
        yield pretended


@pytest.mark.slow
def test_throughput_resume_the_curve_and_a_step_run_on_a_cpu(checked):
    rollout, update, resume, step, _, sampled, trained = checked("throughput", "resume", "curve", "step")
    for one in (rollout, update):
        assert one["speedup"] == pytest.approx(one["tokens_per_second"] / one["padded_tokens_per_second"])
    assert (resume["loads_exactly"], resume["difference_over_movement"]) == (True, 0)
    assert 0 < abs(step["loss/total"]) < math.inf
    assert (sampled["tokens"], trained["rows"]) == (2 * 2 * 3, 2 * 2)


def test_the_fast_paths_of_a_gpu_pass(checked, gpu):
    records = checked("paths", device="cuda")
    assert [one["of"] for one in records] == ["sampler", "learner", "gradient"] * 2
    assert all(one["error"] > 0 for one in records)
    assert gpu.calls["capture"]


def test_a_kernel_that_is_wrong_only_on_long_rows_is_found(checked, gpu, monkeypatch):
    right = pretend_cuda.flash_kernel
    short_sighted = {"window_size_left": 40}
    monkeypatch.setattr(
        pretend_cuda, "flash_kernel", lambda *given, **options: right(*given, **options | short_sighted)
    )
    assert not any(one["passed"] for one in checked("paths", device="cuda", passes=False))


def test_a_peak_above_the_estimate_fails(checked, gpu):
    gpu.peak = 2 * GB
    assert [(one["of"], one["passed"]) for one in checked("memory", device="cuda", passes=False)] == [
        ("update", False),
        ("rollout", False),
    ] * 2


def test_a_lost_optimiser_state_fails(checked, monkeypatch):
    load = TorchLearner.load_state
    monkeypatch.setattr(TorchLearner, "load_state", lambda self, folder: (load(self, folder), self.start_afresh()))
    [record] = checked("resume", passes=False)
    assert record["loads_exactly"]


def test_an_error_of_cuda_fails_its_part_and_the_others_still_run(checked, monkeypatch):
    monkeypatch.setattr(TorchLearner, "load_state", Mock(side_effect=RuntimeError("CUDA error: illegal access")))
    failed, later = checked("resume", "memory", passes=False)
    assert ("CUDA error: illegal access" in failed["error"], later["part"]) == (True, "memory")


def test_without_a_gpu_it_says_what_would_run():
    with pytest.raises(RatchetError, match="needs a GPU"):
        gpu_check(device="cpu")
    with pytest.raises(RatchetError, match=r"model\.device"):
        gpu_check(device="gpu0")


@pytest.mark.slow
def test_it_runs_from_a_clone_without_the_services():
    absent = ["prefect", "mlflow", "dvc", "great_expectations", "ray", "optuna", "spacy", "scienceworld", "py4j"]
    absent += ["Stemmer", "rapidfuzz", "ijson", "pooch", "openpyxl", "fastapi", "deepspeed", "ratchet.tasks"]
    program = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({absent}))
sys.argv[1:] = ["--toy", "--device=cpu", "--steps=1"]
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""
    finished = subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert list(json.loads(finished.stdout.splitlines()[-1])["seconds"]) == list(PartName)[:-1]
