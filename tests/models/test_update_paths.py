"""Each way of making the update cheaper gives the gradients of the plain one."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import linear
from transformers import AutoConfig, AutoModelForCausalLM

from ratchet.models import lean_layers
from ratchet.models.distribution import entropy, log_distribution
from ratchet.models.layouts import Packed, Padded, cut_for_ranks
from ratchet.models.learning import predictor
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.losses import Predictions
from ratchet.models.learning.objective import objective_of
from ratchet.models.policy import Policy
from ratchet.models.slow_paths import announcing_to
from ratchet.training.samples import ClippedRatio, Row, Sample, Term
from tests.helpers import tiny_policy
from tests.models.rows import BRANCHING, GOAL, RULES, accumulate_gradients, gradients, row_of

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}


def plain_gradients(policy, reference, samples):
    """One whole row at a time through the model's own forward pass, with logits at every place."""

    def read(model, row):
        logits = model(input_ids=torch.tensor([row.tokens])).logits[0, [place - 1 for place in row.positions]]
        distribution = log_distribution(logits, row.masks, row.temperature)
        return distribution[range(len(row.positions)), [row.tokens[place] for place in row.positions]], distribution

    policy.model.zero_grad()
    for sample in samples:
        (now, distribution), then = read(policy.model, sample.row), read(reference, sample.row)[0].detach()
        sampled = torch.tensor(sample.row.sampled_log_probs)
        predictions = Predictions(
            now, entropy(distribution), torch.zeros_like(now), sampled, torch.ones_like(now), then
        )
        objective_of([sample], predictions)["loss/total"].backward()
    return gradients(policy)


def assert_plain_gradients(policy, samples=BRANCHING):
    """Returns the size of each input that the learner fed."""
    learner, reference, fed = TorchLearner(policy), deepcopy(policy.model), []
    with torch.no_grad():
        for weight in policy.trainable().values():
            weight.add_(0.02 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
    expected = plain_gradients(policy, reference, samples)
    policy.model.get_input_embeddings().register_forward_hook(
        lambda _, given, __: fed.append(given[0].numel()) if torch.is_grad_enabled() else None
    )
    accumulate_gradients(learner, samples)
    assert expected.norm() > 0.01
    assert (gradients(policy) - expected).norm() < 1e-4 * expected.norm()
    return fed


def test_packed_rows_feed_no_padding_and_each_shared_token_once(policy):
    assert assert_plain_gradients(policy) == [len(RULES) + len(GOAL) + 8 + 32 + 4 + 13]


@pytest.mark.parametrize("microbatch_tokens", [1, 45])
def test_micro_batches(microbatch_tokens):
    assert len(assert_plain_gradients(tiny_policy(microbatch_tokens=microbatch_tokens))) > 2


def test_logits_are_computed_only_at_targets_and_in_chunks(policy, monkeypatch):
    learner, sizes = TorchLearner(policy), []
    monkeypatch.setattr(predictor, "MOST_LOGITS", 5 * policy.config.vocab_size)
    monkeypatch.setattr(predictor, "linear", lambda states, *head: sizes.append(len(states)) or linear(states, *head))
    learner.score([sample.row for sample in BRANCHING])
    assert sizes == [4, 4, 4]
    assert_plain_gradients(policy)


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_gradient_checkpointing_computes_layers_again_and_leaves_dropout_off(policy, tmp_path, lora):
    policy.model.config.attention_dropout = 0.5
    policy.save(tmp_path)
    loaded = Policy.load(tmp_path, tiny_policy(gradient_checkpointing=True, lora=lora).settings)
    assert_plain_gradients(loaded)
    learner, calls = TorchLearner(loaded), []
    loaded.model.get_decoder().layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    accumulate_gradients(learner, [replace(sample, terms=sample.terms[:2]) for sample in BRANCHING])
    assert len(calls) == 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_trial_sees_a_fault_in_loras_path_while_the_adapter_is_still_zero(policy, tmp_path, monkeypatch, precision):
    def unscaled(layer, states):
        return layer.base_layer(states) + layer.lora_B["default"](layer.lora_A["default"](states))

    policy.save(tmp_path)
    loaded, said = Policy.load(tmp_path, tiny_policy(lora={"rank": 2}, precision=precision).settings), []
    with announcing_to(said.append):
        TorchLearner(loaded)
        assert said == []
        monkeypatch.setattr(lean_layers, "_lora", unscaled)
        TorchLearner(loaded)
    assert [message.partition(", so ")[2] for message in said] == ["it trains through the model's own layers."]


def test_rows_and_targets_that_carry_no_gradient_are_left_out(policy):
    def scored(row, advantages):
        return Sample(row, (Term("policy", ClippedRatio(0, 1e9, 1e9), [1, 1], 4, advantages=advantages),))

    samples = [scored(row_of(40), [0, 0]), scored(row_of(30), [1, 0]), scored(row_of(9), [0, -1])]
    assert assert_plain_gradients(policy, samples) == [2 + 8]
    assert TorchLearner(policy).update([samples[:1]], 1e-3) == {"loss/policy": 0, "loss/total": 0, "gradient_norm": 0}


@pytest.mark.parametrize(
    ("architecture", "options", "layout"),
    [
        ("qwen2", GROUPED, Packed),
        ("mistral", GROUPED | {"sliding_window": 30}, Packed),
        ("granite", GROUPED | {"logits_scaling": 4.0}, Packed),
        ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}, Packed),
        ("gemma2", GROUPED | {"sliding_window": 8, "final_logit_softcapping": 2.0}, Padded),
        ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}, Padded),
        ("mamba", {"hidden_size": 32, "num_hidden_layers": 2}, Padded),
    ],
)
def test_other_architectures_are_packed_only_where_that_is_right(policy, architecture, options, layout):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, vocab_size=len(policy.tokenizer), **options)
    other = Policy(AutoModelForCausalLM.from_config(config), policy.tokenizer, policy.settings)
    assert isinstance(predictor.Predictor(other).layout, layout)
    assert_plain_gradients(other)


def test_bfloat16_gives_nearly_the_same_gradients():
    results = []
    for policy in (tiny_policy(), tiny_policy(precision="bfloat16", gradient_checkpointing=True)):
        assert isinstance(predictor.Predictor(policy).layout, Packed)
        accumulate_gradients(TorchLearner(policy), [replace(sample, terms=sample.terms[1:]) for sample in BRANCHING])
        results.append(gradients(policy))
    assert 0 < (results[0] - results[1]).norm() < 0.05 * results[0].norm()


def test_rows_that_share_a_prefix_are_still_spread_over_every_rank():
    rows = [Row((*range(600), *[1000 + n] * 600), 1.0, (1199,), (None,), (0.0,), (0,)) for n in range(60)]
    assert list(map(len, cut_for_ranks(Packed(), rows, 16384, ranks=6))) == [10] * 6
