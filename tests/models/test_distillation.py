"""The distillation term, against the divergence that two whole models give."""

from dataclasses import replace

import pytest
import torch

from ratchet.config.model import ModelSettings
from ratchet.models import distribution
from ratchet.models.frozen import TorchFrozenModel
from ratchet.models.learning.learner import TorchLearner
from ratchet.training.samples import Distillation, Sample, TaughtRow, Term, text_row
from tests.helpers import tiny_policy
from tests.models.rows import BRANCHING, accumulate_gradients, gradients

ROWS = [text_row((5, 9), (30, 31, 32, 33)), text_row((7,), (40, 41))]


def taught_samples(folder, top_k):
    top = TorchFrozenModel(folder, ModelSettings(device="cpu")).top_tokens(ROWS, top_k)
    rows = [
        TaughtRow(row.tokens, 1.0, row.positions, row.masks, row.sampled_log_probs, row.turns, teacher)
        for row, teacher in zip(ROWS, top, strict=True)
    ]
    return [Sample(row, (Term("anchor", Distillation(), [1.0] * len(row.positions), 6),)) for row in rows]


def sharpened(seed):
    """A new model's predictions are all nearly uniform, and so nearly the same."""
    policy = tiny_policy(seed)
    with torch.no_grad():
        for weight in policy.model.parameters():
            weight += 0.2 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed))
    return policy


@pytest.fixture
def teacher(tmp_path):
    (policy := sharpened(1)).save(tmp_path)
    return policy


def whole_divergence(teacher, student):
    def log_probs(policy):
        logits = [
            policy.model(input_ids=torch.tensor([row.tokens])).logits[0, row.positions[0] - 1 : -1] for row in ROWS
        ]
        return torch.cat(logits).log_softmax(-1)

    theirs = log_probs(teacher).detach()
    return (theirs.exp() * (theirs - log_probs(student))).sum(-1).mean()


def test_with_every_token_stored_the_term_and_its_gradient_are_the_whole_divergence(teacher, tmp_path):
    student = sharpened(0)
    (expected := whole_divergence(teacher, student)).backward()
    expected_gradients = gradients(student)
    values = accumulate_gradients(TorchLearner(student), taught_samples(tmp_path, top_k=10_000))
    assert expected > 0.5
    assert values["loss/anchor"] == pytest.approx(expected.item(), rel=1e-3)
    assert (gradients(student) - expected_gradients).norm() < 1e-3 * expected_gradients.norm()


def test_with_fewer_tokens_the_term_is_a_lower_bound_that_is_zero_for_the_teacher(teacher, tmp_path):
    student = sharpened(0)
    few, more = (
        accumulate_gradients(TorchLearner(student), taught_samples(tmp_path, top_k))["loss/anchor"] for top_k in (2, 32)
    )
    assert 0 < few < more < whole_divergence(teacher, student)
    own = accumulate_gradients(TorchLearner(teacher), taught_samples(tmp_path, 8))
    assert own["loss/anchor"] == pytest.approx(0, abs=1e-5)


def test_training_on_the_term_brings_the_student_to_its_teacher(teacher, tmp_path):
    student, samples = sharpened(0), taught_samples(tmp_path, 10_000)
    learner, before = TorchLearner(student), whole_divergence(teacher, student)
    for _ in range(100):
        learner.update([samples], 3e-3)
    assert whole_divergence(teacher, student) < before / 10


def test_a_target_of_no_weight_leaves_the_others_with_their_own_teachers_lines(teacher, tmp_path):
    learner, sample = TorchLearner(sharpened(0)), taught_samples(tmp_path, 8)[0]

    def loss(*weights):
        weighted = Sample(sample.row, (replace(sample.terms[0], weights=weights),))
        return accumulate_gradients(learner, [weighted])["loss/anchor"]

    assert loss(0, 1, 0, 1) == pytest.approx(loss(1e-9, 1, 1e-9, 1), rel=1e-5)


def test_leaving_out_the_logits_that_no_mask_allows_changes_no_gradient(teacher, tmp_path, monkeypatch):
    student, samples = sharpened(0), [*taught_samples(tmp_path, 8), *BRANCHING]
    learner = TorchLearner(student)
    plain, plain_gradients = accumulate_gradients(learner, samples), gradients(student)
    monkeypatch.setattr(distribution, "LARGE_VOCABULARY", 1)
    assert accumulate_gradients(learner, samples) == pytest.approx(plain, rel=1e-4, abs=1e-6)
    assert (gradients(student) - plain_gradients).norm() < 1e-4 * plain_gradients.norm()
