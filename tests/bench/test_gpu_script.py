import json
import math
import subprocess
import sys

import pytest

from benchmarks import gpu
from tests.helpers import REPOSITORY


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
def test_the_gpu_benchmark_runs_on_a_cpu_at_toy_size(samples, capsys):
    gpu.main(["--toy", "--device=cpu", "--steps=2", f"--games={samples / 'alfworld'}"])
    records = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [one["part"] for one in records] == ["machine", "rollout", "update", "test", "curve", "curve", "test"]
    for one in records[1:3]:
        assert one["speedup"] == pytest.approx(one["tokens_per_second"] / one["padded_tokens_per_second"])
    assert all(0 < abs(one["loss/total"]) < math.inf for one in records[4:6])


@pytest.mark.slow
def test_it_needs_none_of_the_services():
    program = "import sys, benchmarks.gpu; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, capture_output=True, text=True).stdout
    assert "torch" in imported.split()
    assert not {"prefect", "mlflow", "dvc", "great_expectations", "ray", "ratchet.tasks"} & set(imported.split())
