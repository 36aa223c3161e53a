import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from ratchet.config.model import ModelSettings
from ratchet.models.policy import Policy
from ratchet.models.sending import TorchSendingLearner

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("family", "own", "only_in_files"),
    [
        ("qwen2", {"tie_word_embeddings": True, "num_key_value_heads": 2}, None),
        ("gpt_neox", {}, "embed_out.weight"),
        ("mixtral", {"num_key_value_heads": 2}, "model.layers.1.block_sparse_moe.experts.7.w3.weight"),
    ],
)
def test_what_is_streamed_is_what_a_checkpoint_holds_in_bfloat16(policy, tmp_path, family, own, only_in_files):
    config = AutoConfig.for_model(family, vocab_size=len(policy.tokenizer), **SIZES, **own)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    policy.tokenizer.save_pretrained(tmp_path)
    loaded, saved = Policy.load(tmp_path, ModelSettings(device="cpu")), load_file(tmp_path / "model.safetensors")
    loaded.bfloat16 = True
    learner, weights = TorchSendingLearner(loaded), loaded.saved_weights()

    def one_at_a_time():
        """As under ZeRO-3, a weight is gone once the next is taken."""
        for weight in weights.values():
            yield (gathered := weight.detach().clone())
            gathered.zero_()

    sent = list(learner.as_checkpoint(weights, one_at_a_time()))
    blanks = learner.as_checkpoint(weights, (torch.empty(one.shape, device="meta") for one in weights.values()))
    assert [(name, one.shape, one.dtype) for name, one in blanks] == [(n, one.shape, one.dtype) for n, one in sent]
    learner.write_weights(tmp_path / "sync")
    for arrived in (dict(sent), load_file(tmp_path / "sync/model.safetensors")):
        torch.testing.assert_close(arrived, {name: one.bfloat16() for name, one in saved.items()}, rtol=0, atol=0)
    assert only_in_files is None or only_in_files in saved.keys() - weights.keys()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_adapter_is_written_in_the_precision_of_the_forward_pass(policy, tmp_path, precision):
    policy.save(tmp_path)
    adapted = Policy.load(tmp_path, ModelSettings(device="cpu", lora={"rank": 2}, precision=precision))
    TorchSendingLearner(adapted).write_weights(tmp_path / "sent")
    adapted.save(tmp_path / "saved")
    sent, saved = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("sent", "saved"))
    torch.testing.assert_close(sent, {name: one.to(getattr(torch, precision)) for name, one in saved.items()})
