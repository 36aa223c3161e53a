from dataclasses import replace

import pytest
import torch

from ratchet.config.model import ModelSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.training.loop import run_step
from ratchet.training.samples import ClippedRatio, Sample, Term
from tests.helpers import stage_of, tiny_policy, weights_of
from tests.models.rows import accumulate_gradients, row_of, sample_of

SAMPLES = [sample_of(row_of(length)) for length in (5, 40, 17, 33)]


def test_the_objective_equals_one_worked_out_from_the_plain_model(policy):
    learner, reference = TorchLearner(policy), tiny_policy()
    with torch.no_grad():
        policy.model.model.norm.weight.mul_(1.5)
    expected = 0
    for row in (sample.row for sample in SAMPLES):
        for place, mask, old, advantage, weight in zip(
            row.positions, row.masks, row.sampled_log_probs, [0.5, -1], [0.25, 0.75], strict=True
        ):
            allowed = list(mask or range(policy.config.vocab_size))
            now, then = (
                (one.model(torch.tensor([row.tokens[:place]])).logits[0, -1, allowed] / 0.7).log_softmax(-1)
                for one in (policy, reference)
            )
            log_prob = now[allowed.index(row.tokens[place])]
            ratio, gap = (log_prob - old).exp(), then[allowed.index(row.tokens[place])] - log_prob
            clipped = max(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.2))
            clipped = min(clipped, -3 * advantage) if advantage < 0 else clipped
            expected += (clipped + 0.01 * (gap.exp() - gap - 1) + 0.001 * (now.exp() * now).sum()) / 8
            expected += 0.5 * weight * -log_prob / 4
    assert accumulate_gradients(learner, SAMPLES)["loss/total"] == pytest.approx(expected.item(), rel=1e-5)


def test_each_of_k_minibatches_weighs_k_times_as_much(policy):
    learner = TorchLearner(policy, max_grad_norm=1e9)
    alone = learner.update([SAMPLES[:1]], learning_rate=0)
    twice = learner.update([SAMPLES[:1], SAMPLES[:1]], learning_rate=0)
    assert twice["gradient_norm"] == pytest.approx(2 * alone["gradient_norm"])


def test_features_are_the_states_from_which_the_targets_are_predicted(policy):
    row = row_of(9)
    hidden = policy.model.model(torch.tensor([row.tokens])).last_hidden_state[0, [1, 7]]
    torch.testing.assert_close(torch.tensor(TorchLearner(policy).features([row_of(30), row])[1]), hidden)


def test_in_bfloat16_a_tiny_learning_rate_still_moves_float32_weights(policy, tmp_path):
    policy.model.config.attention_dropout = 0.5
    policy.model.to(torch.bfloat16)
    policy.save(tmp_path)
    loaded = Policy.load(tmp_path, ModelSettings(device="cpu", precision="bfloat16"))
    learner, before = TorchLearner(loaded), weights_of(loaded)
    assert learner.score([row_of(30)]) == learner.score([row_of(30)]), "dropout is on"
    assert loaded.logits_at(torch.tensor([0]), {"input_ids": torch.tensor([[5]])})[0].dtype == torch.float32

    run_step([stage_of(loaded, learning_rate=1e-6)], 0)

    assert before.dtype == torch.float32
    assert (weights_of(loaded) != before).float().mean() > 0.5


def test_a_saved_adapter_gives_the_trained_logits_in_plain_transformers_and_can_go_on(policy, tmp_path):
    from transformers import AutoModelForCausalLM

    policy.save(tmp_path / "base")
    settings, tokens = ModelSettings(device="cpu", lora={"rank": 2}), torch.tensor([[5, 6, 7]])
    trained = Policy.load(tmp_path / "base", settings)
    assert all("lora_" in name for name in trained.trainable())
    run_step([stage_of(trained, learning_rate=1e-2)], 0)
    trained.save(tmp_path / "adapter")

    logits = trained.model(tokens).logits
    assert not torch.allclose(logits, policy.model(tokens).logits, atol=1e-3)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path / "adapter")(tokens).logits, logits)
    assert weights_of(Policy.load(tmp_path / "adapter", settings)).equal(weights_of(trained))
    merged = Policy.load(tmp_path / "adapter", ModelSettings(device="cpu"))
    torch.testing.assert_close(merged.model(tokens).logits, logits, atol=1e-4, rtol=1e-4)


def rewarded(row):
    return Sample(row, (Term("policy", ClippedRatio(0.8, 1.2, 3), [1, 1], 2, advantages=[1, 1]),))


def as_sampled(learner, row, gaps):
    """As if the sampler's log-probabilities were lower than the learner's by `gaps`."""
    scores = zip(learner.score([row])[0], gaps, strict=True)
    return replace(row, sampled_log_probs=tuple(score - gap for score, gap in scores))


@pytest.mark.parametrize("settings", [{"precision": "bfloat16"}, {}])
def test_an_inexact_sampler_leaves_the_ratio_at_one_and_is_corrected_up_to_the_cap(settings):
    learner = TorchLearner(tiny_policy(**settings), importance_cap=2, shares_weights_with_sampler=bool(settings))
    sample = rewarded(as_sampled(learner, row_of(20), [0.5, 3]))
    metrics = learner.update([[sample]], 0)
    # Had the gap entered the ratio, both would be clipped to 1.2 and carry no gradient.
    assert metrics["loss/policy"] == pytest.approx(-(1.6487 + 2) / 2, abs=1e-3)
    assert metrics["sampler_gap"] == pytest.approx(1.75, abs=1e-3)
    assert metrics["gradient_norm"] > 0


def test_a_second_pass_is_made_only_for_the_minibatches_that_follow_a_step():
    results = []
    for is_exact in (True, False):
        policy, passes = tiny_policy(), []
        learner = TorchLearner(policy, shares_weights_with_sampler=is_exact)
        minibatches = [[rewarded(as_sampled(learner, row_of(length), [0, 0]))] for length in (20, 30)]
        policy.model.get_input_embeddings().register_forward_hook(lambda _, given, __: passes.append(given[0].numel()))  # noqa: B023
        learner.update(minibatches, 1e-2)
        assert passes == ([19, 29] if is_exact else [29, 19, 29])
        results.append(weights_of(policy))
    torch.testing.assert_close(*results)
