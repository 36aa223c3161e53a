import json
import os
import sys

import pytest
from safetensors.torch import load_file

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from tests.helpers import REPOSITORY, run_plainly
from tests.loopback import run_on_loopback
from tests.tasks.ray_scenario import SETTINGS


@pytest.mark.slow
def test_a_run_on_ray_with_two_ranks_outlives_killed_workers_and_ends_as_the_plain_run(workspace, tmp_path):
    plain = run_plainly(workspace, *SETTINGS, name="plain").folder.path
    command = [sys.executable, "-m", "tests.tasks.ray_scenario", workspace.root]
    run_on_loopback(command, cwd=REPOSITORY, env=os.environ | {"HOME": str(tmp_path)})

    seen, on_ray = json.loads((workspace.root / "seen.json").read_text()), plain.with_name("ray")
    assert seen["steps"] == [1, 2, 3, 3, 4, 5]
    assert any("A learner was lost" in message and "from step 2" in message for message in seen["said"])
    assert seen["left"] == []
    metrics = [json.loads((run / "metrics.json").read_text()) for run in (plain, on_ray)]
    assert metrics[0]["success"] == metrics[1]["success"]
    [trained] = {
        path.relative_to(plain) for path in plain.glob("*/model/model.safetensors") if path.parts[-3] != "base"
    }
    base, ours, theirs = map(load_file, (plain / "base/model/model.safetensors", plain / trained, on_ray / trained))
    for name, weight in ours.items():
        # Some tokens' gradients cancel down to rounding, of which AdamW still makes a step.
        assert (weight - theirs[name]).norm() < (0.1 if "embed" in name else 1e-3) * (weight - base[name]).norm(), name
    assert not list((workspace.private / "sync").iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["engines.learner.kind=deepspeed"], "set engines.ray"),
        (["engines.overlap=true"], "weights of its own"),
        (["engines.ray={}", "model.device=cuda:1"], "Ray hands out the GPUs"),
    ],
)
def test_engines_that_cannot_run_are_refused(workspace, settings, cause):
    with pytest.raises(RatchetError, match=cause):
        load_config(workspace.root, "laptop", settings)
