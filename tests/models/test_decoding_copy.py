"""The sampler's copy of the model, with LoRA merged."""

import gc
import weakref

import pytest
import torch
from peft import LoraConfig, get_peft_model

from ratchet.config.model import LoraSettings, ModelSettings
from ratchet.models.distribution import LARGE_VOCABULARY, drawn
from ratchet.models.policy import Policy
from ratchet.models.sampling import packed_decoder
from ratchet.models.sampling.merging import decoding_copy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.slow_paths import announcing_to
from ratchet.training.ports import Request
from tests.models.tiny_models import save_model

TOKENS = torch.tensor([[5, 6, 7, 8]])
REQUESTS = [Request(slot, (5, 6, 7, slot), None, 6, slot) for slot in range(3)]


def with_trained_adapter(policy, size=0.3):
    for name, weight in policy.trainable().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=size)
    return policy


def adapted(folder, architecture="llama", size=0.3, **settings):
    settings = ModelSettings(device="cpu", lora=LoraSettings(rank=2), **settings)
    return with_trained_adapter(Policy.load(save_model(folder, architecture), settings), size)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
def test_the_copy_has_no_adapter_left_and_leaves_the_policy_as_it_is(tmp_path, architecture):
    policy = adapted(tmp_path, architecture)
    before = policy.model(TOKENS).logits
    twin = decoding_copy(policy)
    assert not any("lora" in name for name, _ in twin.model.named_parameters())
    torch.testing.assert_close(twin.model(TOKENS).logits, before, atol=1e-4, rtol=1e-4)
    assert torch.equal(policy.model(TOKENS).logits, before)


@pytest.mark.parametrize("variant", [{"use_dora": True}, {"lora_bias": True}, {"use_rslora": True}])
def test_other_kinds_of_adapter_give_the_same_logits(tmp_path, variant):
    plain = Policy.load(save_model(tmp_path, "qwen2"), ModelSettings(device="cpu"))
    model = get_peft_model(plain.model, LoraConfig(r=2, target_modules=["q_proj", "v_proj"], **variant))
    policy = with_trained_adapter(Policy(model, plain.tokenizer, plain.settings))
    twin = decoding_copy(policy)
    torch.testing.assert_close(twin.model(TOKENS).logits, policy.model(TOKENS).logits, atol=1e-4, rtol=1e-4)


def test_an_adapter_below_the_precision_of_bfloat16_still_moves_the_weights_on_average(tmp_path):
    policy = adapted(tmp_path, size=1e-4, precision="bfloat16")
    twin, wanted, moved = decoding_copy(policy), [], []
    for name, layer in policy.model.named_modules():
        if hasattr(layer, "lora_A"):
            wanted.append(layer.get_delta_weight("default").flatten())
            moved.append((twin.model.get_submodule(name).weight.float() - layer.base_layer.weight).flatten())
    wanted, moved = torch.cat(wanted), torch.cat(moved)
    assert (moved == 0).float().mean() > 0.5
    assert (moved @ wanted / (wanted @ wanted)).item() == pytest.approx(1, abs=0.1)


def test_a_reset_frees_the_merged_weights_at_once_and_the_next_rollout_has_the_new_adapter(tmp_path):
    sampler = TorchSampler(policy := adapted(tmp_path))
    first = sampler.sample(REQUESTS, 1.0)
    merged = weakref.ref(sampler._decoder._copy.model.get_decoder().layers[0].mlp.up_proj.weight)
    gc.disable()
    try:
        sampler.reset()
        assert merged() is None
    finally:
        gc.enable()
    with_trained_adapter(policy)
    assert first != sampler.sample(REQUESTS, 1.0) == TorchSampler(policy).sample(REQUESTS, 1.0)


def test_without_memory_for_the_copy_it_goes_on_with_the_same_replies(tmp_path, monkeypatch):
    sampler, said, passes, usual = TorchSampler(adapted(tmp_path)), [], [], packed_decoder._pass
    expected = sampler.sample(REQUESTS, 1.0)
    sampler.reset()

    def failing_once(policy, feed):
        passes.append(any("lora" in name for name, _ in policy.model.named_parameters()))
        if len(passes) == 3:
            raise torch.OutOfMemoryError
        return usual(policy, feed)

    monkeypatch.setattr(packed_decoder, "_pass", failing_once)
    with announcing_to(said.append):
        replies = sampler.sample(REQUESTS, 1.0)
    assert [reply.tokens for reply in replies] == [reply.tokens for reply in expected]
    assert passes[:5] == [False, False, False, True, True]
    assert said == ["The sampler has no memory for its own copy of the weights, so it decodes more slowly."]


def test_a_large_vocabulary_is_drawn_from_as_a_plain_cumulative_sum_would():
    torch.manual_seed(0)
    logits = 4 * torch.randn(LARGE_VOCABULARY + 5)
    logits[:200] = logits[-200:] = -1e9
    shares = [1e-30, 1.0, *(1 - torch.rand(300)).tolist()]
    tokens = drawn(logits.log_softmax(-1).expand(len(shares), -1), shares)[:, 0]
    cumulative, shares = logits.double().softmax(-1).cumsum(-1), torch.tensor(shares)
    assert (logits[tokens] > -1e9).all()
    assert ((cumulative[tokens - 1] <= shares + 1e-5) & (shares <= cumulative[tokens] + 1e-5)).all()
