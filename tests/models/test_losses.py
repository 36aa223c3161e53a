import math

import pytest
import torch

from ratchet.models.distribution import entropy, log_distribution
from ratchet.models.learning.losses import clipped_ratio, reference_kl, shaped_probability


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1.0, 2, -2.0, -2.0),
        (1.5, 2, -2.4, 0),
        (0.5, 2, -1.0, -1.0),
        (0.5, -2, 1.6, 0),
        (1.5, -2, 3.0, 3.0),
        (5.0, -2, 6.0, 0),
        (1e60, -2, 6.0, 0),
    ],
)
def test_clipped_ratio(ratio, advantage, loss, gradient):
    log_prob = torch.tensor([math.log(ratio) - 200], dtype=torch.float64, requires_grad=True)
    value = clipped_ratio(log_prob, torch.tensor([-200.0]), torch.tensor([float(advantage)]), 0.8, 1.2, 3)
    value.backward()
    assert (value.item(), log_prob.grad.item()) == pytest.approx((loss, gradient))


@pytest.mark.parametrize(("gap", "expected"), [(0, 0), (1, 0.718282), (-1, 0.367879), (3, 10), (200, 10)])
def test_kl_is_capped_with_a_finite_gradient(gap, expected):
    log_prob = torch.tensor([-300.0], requires_grad=True)
    value = reference_kl(log_prob, torch.tensor([gap - 300.0]))
    value.backward()
    assert value.item() == pytest.approx(expected, abs=1e-5)
    assert log_prob.grad.isfinite().all()


def test_shaped_probability():
    assert shaped_probability(torch.tensor([0.4]).log(), torch.tensor([2.0]), 0.1).item() == pytest.approx(-1.6)


def test_the_mask_and_the_temperature_shape_the_distribution_and_its_entropy():
    logits = torch.tensor([[1.0, 50, 3]]).log().requires_grad_()
    distribution = log_distribution(logits, [(0, 2)], temperature=0.5)
    assert distribution.exp()[0].tolist() == pytest.approx([0.1, 0, 0.9])

    entropy(distribution).backward()
    assert entropy(distribution).item() == pytest.approx(0.325083, abs=1e-5)
    assert logits.grad.isfinite().all()
    assert logits.grad[0, 1] == 0
