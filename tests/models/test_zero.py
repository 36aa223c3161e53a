import json
import os
import pickle
import sys

import pytest
import torch

from tests.helpers import REPOSITORY
from tests.loopback import run_on_loopback
from tests.models.zero_scenario import VARIANTS, gaps_to_the_torch_learner, save_bases, weights_in

pytestmark = pytest.mark.slow
TWO_RANKS = 'RANK=1 "$@" & RANK=0 "$@" && wait $!'
RANK_VARIABLES = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("zero")
    save_bases(root)
    variables = RANK_VARIABLES | {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "HOME": str(root)}
    command = ["sh", "-c", TWO_RANKS, "sh", sys.executable, "-m", "tests.models.zero_scenario", root]
    run_on_loopback(command, cwd=REPOSITORY, env=os.environ | variables)
    return root


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_ranks_with_unequal_shares_give_the_torch_learners_weights(root, variant, tmp_path):
    gaps = gaps_to_the_torch_learner(root, variant, tmp_path)
    assert all(gap < 1 for gap in gaps.values()), gaps
    assert (root / variant / "1.json").read_text() == (root / variant / "0.json").read_text()


def test_one_rank_reads_the_weights_and_all_follow_a_trial_that_fails_on_one_after_sharding(root):
    noted = [json.loads((root / f"opening-{rank}.json").read_text()) for rank in (0, 1)]
    assert noted == [{"loads": loads, "sharded": [True, True], "layout": "Padded"} for loads in (1, 0)]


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
