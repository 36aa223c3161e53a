from unittest.mock import Mock

import pytest
import torch

from ratchet.common.errors import OutOfMemoryError, RatchetError
from ratchet.models.layouts import Packed, Padded
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.optimiser import LocalOptimiser
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.slow_paths import announcing_to
from ratchet.training.ports import Request
from ratchet.training.samples import CrossEntropy, Sample, Term
from tests.helpers import tiny_policy, weights_of
from tests.models.rows import BRANCHING, row_of

NOT_A_NUMBER = [Sample(row_of(5), (Term("imitation", CrossEntropy(), [float("nan")] * 2, 1),))]


def test_a_nan_loss_is_skipped_and_leaves_no_trace_in_the_weights_or_the_optimiser(policy):
    learner, clean = TorchLearner(policy), tiny_policy()
    metrics = learner.update([NOT_A_NUMBER], 1e-3)
    assert metrics == {"skipped_steps": 1, "loss/imitation": 0, "loss/total": 0, "gradient_norm": 0}
    assert learner.update([BRANCHING], 1e-3) == TorchLearner(clean).update([BRANCHING], 1e-3)
    assert weights_of(policy).equal(weights_of(clean))


def test_three_nan_losses_in_a_row_stop_the_run(policy):
    learner = TorchLearner(policy)
    assert learner.update([NOT_A_NUMBER, NOT_A_NUMBER, BRANCHING, NOT_A_NUMBER], 1e-3)["skipped_steps"] == 3
    before = weights_of(policy)
    with pytest.raises(RatchetError, match="not finite 3 times in a row"):
        learner.update([NOT_A_NUMBER, NOT_A_NUMBER], 1e-3)
    assert weights_of(policy).equal(before)


def exhaust_memory(*_):
    """A real refusal by torch's allocator."""
    torch.empty(1 << 60, dtype=torch.uint8)


def limit_memory(policy, tokens, in_backward):
    def check(_, given, output):
        if given[0].numel() > tokens and not in_backward:
            exhaust_memory()
        if given[0].numel() > tokens and output.requires_grad:
            # The later layers have their gradients by then, and these must not count twice.
            output.register_hook(exhaust_memory)

    policy.model.get_input_embeddings().register_forward_hook(check)


@pytest.mark.parametrize("in_backward", [False, True])
def test_out_of_memory_is_retried_in_smaller_micro_batches(policy, in_backward):
    learner, roomy = TorchLearner(policy), tiny_policy()
    limit_memory(policy, 50, in_backward)
    assert learner.update([BRANCHING], 1e-3) == pytest.approx(TorchLearner(roomy).update([BRANCHING], 1e-3), abs=1e-5)
    torch.testing.assert_close(weights_of(policy), weights_of(roomy), atol=1e-4, rtol=0)


def test_an_optimiser_that_keeps_gradients_of_its_own_is_restarted_and_not_retried(policy):
    def one_rank(*arguments):
        return Mock(wraps=(inner := LocalOptimiser(*arguments)), rank=0, ranks=1, predictor=inner.predictor)

    learner = TorchLearner(policy, optimiser=one_rank)
    limit_memory(policy, 50, in_backward=True)
    with pytest.raises(OutOfMemoryError):
        learner.update([BRANCHING], 1e-3)


def test_want_of_memory_is_not_taken_for_a_model_that_needs_the_slow_path(policy, monkeypatch):
    monkeypatch.setattr(Packed, "lay_out", exhaust_memory)
    with pytest.raises(RatchetError, match="does not fit in memory"):
        TorchLearner(policy)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_packed_path_with_the_right_values_and_a_wrong_gradient_is_not_taken(monkeypatch, precision):
    lay_out, said = Packed.lay_out, []

    def with_no_gradient_through_attention(*arguments):
        laid_out = lay_out(*arguments)
        attend = (feed := laid_out.arguments["feed"]).attend
        laid_out.arguments["feed"] = Mock(wraps=feed, attend=lambda *given: attend(*given).detach())
        return laid_out

    monkeypatch.setattr(Packed, "lay_out", with_no_gradient_through_attention)
    policy = tiny_policy(precision=precision)
    with announcing_to(said.append):
        assert isinstance(LocalOptimiser(policy, 0, 1).predictor.layout, Padded)
    assert said == ["A fast path does not suit this model (its results differ), so it trains on padded rows."]
    assert all(weight.grad is None for weight in policy.trainable().values())


def test_what_cannot_fit_at_all_is_a_clear_stop(policy):
    learner, sampler, before = TorchLearner(policy), TorchSampler(policy), weights_of(policy)
    limit_memory(policy, 10, in_backward=False)
    with pytest.raises(RatchetError, match="single row does not fit"):
        learner.update([BRANCHING], 1e-3)
    assert weights_of(policy).equal(before)
    with pytest.raises(RatchetError, match=r"Lower model\.sampler_width"):
        sampler.sample([Request(0, tuple(range(20)), None, 1, 0)], 1.0)
