import json
import os
import pickle
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import REPOSITORY, tiny_policy
from tests.loopback import run_on_loopback
from tests.models.zero_scenario import VARIANTS, first_half, opened, second_half

pytestmark = pytest.mark.slow
TWO_RANKS = 'RANK=1 "$@" & RANK=0 "$@" && wait $!'
RANK_VARIABLES = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("zero")
    tiny_policy().save(root / "base")
    variables = RANK_VARIABLES | {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "HOME": str(root)}
    command = ["sh", "-c", TWO_RANKS, "sh", sys.executable, "-m", "tests.models.zero_scenario", root]
    run_on_loopback(command, cwd=REPOSITORY, env=os.environ | variables)
    return root


def weights_in(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: weight for file in files for name, weight in load_file(file).items()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_ranks_with_unequal_shares_give_the_torch_learners_weights(root, variant, tmp_path):
    learner, results = opened(root, variant, sharded=False), json.loads((root / variant / "0.json").read_text())
    learner.save_model(tmp_path / "start")
    first, second = first_half(learner), second_half(learner)
    learner.save_model(tmp_path / "end")

    tolerance = 0.05 if "bfloat16" in variant else 1e-4
    start, end, sharded = map(weights_in, (tmp_path / "start", tmp_path / "end", root / variant / "model"))
    assert sharded.keys() == end.keys()
    gap, change = (sum((end[name] - other[name]).norm() ** 2 for name in end) ** 0.5 for other in (sharded, start))
    assert gap < 4 * tolerance * change
    for theirs, ours in zip(
        [*results["first"], results["second"]["metrics"]], [*first, second["metrics"]], strict=True
    ):
        assert theirs == pytest.approx(ours, rel=tolerance, abs=tolerance)
    assert results["first"][1]["skipped_steps"] == 1
    for part in ("scores", "features"):
        theirs, ours = (torch.cat(list(map(torch.tensor, one[part]))) for one in (results["second"], second))
        assert (theirs - ours).norm() < tolerance * ours.norm()
    assert json.loads((root / variant / "1.json").read_text()) == results


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_sharded_checkpoint_resumes_to_the_bit(root, variant):
    results = json.loads((root / variant / "0.json").read_text())
    assert len(list((root / variant / "state").rglob("*optim_states.pt"))) == 2
    assert results["resumed"] == results["second"]
    torch.testing.assert_close(*(weights_in(root / variant / name) for name in ("model", "resumed")), rtol=0, atol=0)


def test_a_shard_that_holds_code_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    from ratchet.models.learning.zero import TensorsOnly

    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save(Touch(), tmp_path / "shard.pt")
    with pytest.raises(pickle.UnpicklingError):
        TensorsOnly().load(str(tmp_path / "shard.pt"))
    assert not (tmp_path / "ran").exists()
