from functools import partial

import pytest
import torch

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.models.learning.curvature import whitenings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.muon import Muon
from ratchet.models.learning.optimiser import LocalOptimiser
from ratchet.models.learning.state_files import read_state
from ratchet.models.policy import Policy
from tests.helpers import tiny_policy, weights_of
from tests.models.rows import BRANCHING


def muon_learner(policy):
    return TorchLearner(policy, optimiser=partial(LocalOptimiser, with_muon=True))


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_it_takes_the_steps_of_torchs_own_muon(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    rules = [
        Muon([ours], weight_decay=0.1),
        torch.optim.Muon([theirs], weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for rule in rules:
            rule.param_groups[0]["lr"] = 0.1
            rule.step()
    # torch's works in bfloat16.
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_it_takes_the_layers_matrices_and_no_table(policy):
    assert all(name.endswith("_proj.weight") for name in policy.layer_matrices())
    assert len(policy.layer_matrices()) == 7 * policy.config.num_hidden_layers


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_it_resumes_to_the_bit(policy, tmp_path, lora):
    policy.save(tmp_path / "base")
    unbroken, resumed = (Policy.load(tmp_path / "base", tiny_policy(lora=lora).settings) for _ in range(2))
    first, second = muon_learner(unbroken), muon_learner(resumed)
    first.steer_around([sample.row for sample in BRANCHING])
    first.update([BRANCHING], 1e-3)
    first.save_state(tmp_path)
    first.wait_until_saved()
    second.load_state(tmp_path)
    before = weights_of(resumed)
    for learner in (first, second):
        learner.update([BRANCHING[:2]], 1e-3)
    assert weights_of(resumed).equal(weights_of(unbroken))
    assert not weights_of(resumed).equal(before)


def test_steering_moves_a_layer_far_less_along_the_inputs_that_its_text_gives_it():
    torch.manual_seed(0)
    spread = torch.tensor([30.0, 1, 1, 1, 1, 1])
    inputs, pull, moved = torch.randn(4000, 6) * spread, torch.randn(6, 6), {}
    for is_steered in (False, True):
        layer = torch.nn.Linear(6, 6, bias=False)
        rule, start = Muon([layer.weight], weight_decay=0), layer.weight.detach().clone()
        if is_steered:
            found = whitenings({"": layer}, lambda layer=layer: layer(inputs).backward(torch.randn(4000, 6)))
            rule.steer(layer.weight, *found[""])
        layer.weight.grad, rule.param_groups[0]["lr"] = pull, 1.0
        rule.step()
        assert ((layer.weight - start) * pull).sum() < 0
        moved[is_steered] = (layer.weight - start).norm(dim=0).detach()
    assert moved[True][0] / moved[False][0] < 0.05
    assert (moved[True][1:] / moved[False][1:]).tolist() == pytest.approx([1] * 5, abs=0.35)


def test_a_fresh_start_forgets_the_momentum_and_keeps_the_steering(policy, tmp_path):
    learner = muon_learner(policy)
    learner.steer_around([sample.row for sample in BRANCHING])
    learner.update([BRANCHING], 1e-3)
    learner.start_afresh()
    learner.update([BRANCHING], 1e-3)
    learner.start_afresh()
    learner.save_state(tmp_path)
    learner.wait_until_saved()
    assert {frozenset(one) for one in read_state(tmp_path / "learner.pt")["muon"]["state"].values()} == {
        frozenset({"left", "right"})
    }


def test_steering_is_refused_without_muon(workspace):
    with pytest.raises(RatchetError, match="must be muon"):
        load_config(workspace.root, "small", ["train.optimiser=adamw"])


def test_frozen_embeddings_stay_as_they_are_and_are_saved(policy, tmp_path):
    policy.save(tmp_path / "base")
    learner = muon_learner(Policy.load(tmp_path / "base", tiny_policy(freeze_embeddings=True).settings))
    learner.update([BRANCHING], 1e-3)
    learner.save_model(tmp_path / "trained")
    before, after = policy.model.state_dict(), Policy.load(tmp_path / "trained", policy.settings).model.state_dict()
    assert {name for name in before if before[name].equal(after[name])} == {
        "model.embed_tokens.weight",
        "lm_head.weight",
    }


def test_it_is_refused_with_deepspeed(workspace):
    with pytest.raises(RatchetError, match="Muon needs whole matrices"):
        load_config(workspace.root, "laptop", ["train.optimiser=muon", "engines={learner: {kind: deepspeed}, ray: {}}"])
