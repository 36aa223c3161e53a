"""The code for CUDA, on the pretend device of tests/pretend_cuda.py. `ratchet gpu-check` tries a real one."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ratchet.config.model import LoraSettings, ModelSettings
from ratchet.models import distribution
from ratchet.models.embedder import TextEmbedder
from ratchet.models.frozen import TorchFrozenModel
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.optimiser import LocalOptimiser
from ratchet.models.policy import Policy
from ratchet.models.sampling.packed_decoder import PackedDecoder, Shortcuts
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.slow_paths import announcing_to
from ratchet.training.imitation import imitation_samples
from ratchet.training.ports import Request
from ratchet.training.samples import text_row
from tests import pretend_cuda
from tests.models.rows import BRANCHING, accumulate_gradients, gradients, taught_row
from tests.models.tiny_models import save_model

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
LORA = LoraSettings(rank=2)
# Out of order, with a shared prefix, and long enough for the cache to grow while a graph reads it.
REQUESTS = [
    Request(slot, (*range(10, 18), *range(slot, 2 * slot)), None, tokens, slot)
    for slot, tokens in [(5, 3), (0, 6), (2, 5)]
]
FLASH = "_flash_attention_forward"


@pytest.fixture
def said():
    with announcing_to((messages := []).append):
        yield messages


@pytest.fixture
def gpu(said):
    with pretend_cuda.pretend_gpu() as pretended:
        yield pretended


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("qwen"), "qwen3", **SIZES)


def loaded(folder, device="cuda", **settings):
    policy, noise = Policy.load(folder, ModelSettings(device=device, **settings)), np.random.default_rng(0)
    for name, weight in policy.trainable().items():
        if "lora_B" in name:
            weight.data.copy_(torch.from_numpy(noise.normal(0, 0.05, weight.shape)))
    return policy


def gap_to_the_cpu(folder, sampler, requests, **settings):
    """The mean difference between the sampler's log-probabilities and the learner's on a CPU, in float32."""
    replies = sampler.sample(requests, 1.0)
    rows = [text_row(request.prompt, reply.tokens) for request, reply in zip(requests, replies, strict=True)]
    scores = TorchLearner(loaded(folder, "cpu", **settings)).score(rows)
    return np.abs(np.concatenate(scores) - np.concatenate([reply.log_probs for reply in replies])).mean()


def test_the_pretend_gpu_refuses_what_cuda_does(gpu):
    there = torch.ones(2, device="cuda")
    assert there.is_cuda and (there * 2).device.type == "cuda" and there.cpu().is_cpu
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        there.tolist()


@pytest.mark.parametrize("lora", [None, LORA])
def test_the_sampler_takes_every_shortcut_and_follows_a_cache_that_moves(folder, gpu, said, lora):
    sampler = TorchSampler(loaded(folder, lora=lora))
    assert sampler._decoder.shortcuts == Shortcuts(copies_model=True, merges=True, flash=True, graphs=True)
    gpu.calls.clear()
    assert gap_to_the_cpu(folder, sampler, REQUESTS, lora=lora) < 0.03
    assert gpu.calls["capture"] == 1
    longer = [Request(2, (*REQUESTS[2].prompt, *range(100, 160)), None, 4, 0), Request(9, (7,), None, 4, 1)]
    assert gap_to_the_cpu(folder, sampler, longer, lora=lora) < 0.03
    assert gpu.calls["capture"] == 2
    assert said == []


@pytest.mark.parametrize("lora", [None, LORA])
def test_the_learner_attends_once_for_each_layer_and_gives_the_cpus_gradients(folder, gpu, said, lora):
    results = []
    for device in ("cpu", "cuda"):
        learner = TorchLearner(policy := loaded(folder, device, lora=lora))
        gpu.calls.clear()
        accumulate_gradients(learner, imitation_samples([sample.row for sample in BRANCHING], 1))
        results.append(gradients(policy).cpu())
    # Each of the two layers is computed again in the backward pass.
    assert (gpu.calls[FLASH], gpu.calls["scaled_dot_product_attention"]) == (2 * 2, 0)
    assert 0 < (results[0] - results[1]).norm() < 0.08 * results[0].norm()
    assert said == []


def test_a_sliding_window_reaches_the_kernel(tmp_path, gpu, said):
    folder = save_model(tmp_path, "mistral", **SIZES, sliding_window=4)
    policy = loaded(folder)
    assert gap_to_the_cpu(folder, TorchSampler(policy), REQUESTS) < 0.03
    rows = [text_row((9,), tuple(range(20, 40)))]
    scores = [TorchLearner(one).score(rows)[0] for one in (policy, loaded(folder, "cpu"))]
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
    assert said == []


def test_a_gpu_without_bfloat16_computes_in_float32(folder, said):
    with pretend_cuda.pretend_gpu(capability=(7, 5)) as gpu:
        policy = loaded(folder, lora=LORA)
        assert gap_to_the_cpu(folder, TorchSampler(policy), REQUESTS, lora=LORA) < 1e-5
        assert TorchLearner(policy).update([BRANCHING], 1e-3)["gradient_norm"] > 0
    assert (gpu.calls[FLASH], said) == (0, [])


def test_choices_from_a_large_vocabulary_are_sampled_as_they_are_scored(folder, gpu, said, monkeypatch):
    monkeypatch.setattr(distribution, "LARGE_VOCABULARY", 1)
    policy = loaded(folder)
    end = policy.codec.end
    choices = [(first, second, end) for first in (5, 6) for second in (7, 8, 9)]
    replies = TorchSampler(policy).sample([Request(slot, (3, 4), choices, 9, slot) for slot in range(8)], 1.0)
    on_cpu = TorchSampler(loaded(folder, "cpu")).sample([Request(s, (3, 4), choices, 9, s) for s in range(8)], 1.0)
    assert [one.tokens for one in replies] == [one.tokens for one in on_cpu]
    assert gap_to_the_cpu(folder, TorchSampler(policy), REQUESTS) < 0.03
    assert said == []


def test_every_kind_of_update_and_a_checkpoint_work_on_the_device(folder, gpu, said, tmp_path):
    def opened():
        return TorchLearner(loaded(folder), optimiser=lambda *given: LocalOptimiser(*given, with_muon=True))

    learner, rows = opened(), [sample.row for sample in BRANCHING]
    learner.steer_around([taught_row(6)])
    learner.consolidate([[taught_row(6)]], 1.0)
    learner.mark_weights()
    before = learner.score(rows)
    learner.update([BRANCHING[:3], BRANCHING[3:]], 1e-2)
    learner.start_afresh()
    learner.save_state(tmp_path)
    learner.wait_until_saved()
    (resumed := opened()).load_state(tmp_path)
    learner.blend_with_marked(0.5)
    resumed.blend_with_marked(0.5)
    assert before != learner.score(rows) == resumed.score(rows)
    assert learner.update([BRANCHING], 1e-2) == resumed.update([BRANCHING], 1e-2)
    assert said == []


def test_a_frozen_model_and_the_embedder_answer_on_the_host(folder, gpu, said):
    row = text_row((9,), (20, 21, 22))
    with closing(TorchFrozenModel(folder, ModelSettings(device="cuda"))) as frozen:
        [top], [scores] = frozen.top_tokens([row], 259), frozen.score([row])
    assert top.log_probs[top.tokens == np.array([[20], [21], [22]])] == pytest.approx(scores, abs=0.05)
    vectors = [TextEmbedder(str(folder), torch.device(device))("open red") for device in ("cuda", "cpu")]
    assert vectors[0] == pytest.approx(vectors[1])
    assert said == []


def test_a_model_that_reads_a_tensor_on_the_host_is_not_captured(folder, gpu, said):
    policy = loaded(folder)
    policy.model.get_decoder().norm.register_forward_hook(lambda _, __, states: states * bool(states.any()))
    assert gap_to_the_cpu(folder, TorchSampler(policy), REQUESTS) < 0.03
    assert gpu.calls["capture"] == 0
    assert [message.partition("(")[2] for message in said] == [
        "ValueError: its forward pass waits for the GPU), so it decodes without CUDA graphs."
    ]


def test_a_wrong_kernel_fails_the_trials_and_is_not_used(folder, gpu, said, monkeypatch):
    monkeypatch.setattr(pretend_cuda, "flash_kernel", lambda query, *_, **__: (query.flip(0).contiguous(),))
    policy = loaded(folder)
    assert gap_to_the_cpu(folder, TorchSampler(policy), REQUESTS) < 0.03
    TorchLearner(policy)
    assert [message.partition(", so ")[2] for message in said] == [
        "it decodes with masked attention.",
        "it trains on padded rows.",
    ]


def test_the_flash_kernel_and_the_graphs_can_be_turned_off(tmp_path, gpu, monkeypatch):
    monkeypatch.setenv("RATCHET_FLASH", "0")
    monkeypatch.setattr(pretend_cuda, "flash_kernel", lambda *_, **__: pytest.fail("It was called."))
    policy = loaded(save_model(tmp_path, "qwen2", **SIZES), lora=LORA)
    TorchLearner(policy)
    assert TorchSampler(policy)._decoder.shortcuts == Shortcuts(copies_model=True)


def test_a_decoded_token_with_lora_takes_few_operations_at_28_layers(tmp_path, gpu, monkeypatch):
    """This counts what a graph holds. Views launch nothing, and the CPU makes several of each fused norm."""
    launched = Counter()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            launched[operator] += not operator.is_view and "view" not in operator.name()
            return operator(*arguments, **keywords or {})

    monkeypatch.setattr(pretend_cuda, "flash_kernel", lambda query, *_, **__: (query.clone(),))
    policy = loaded(save_model(tmp_path, "qwen2", **SIZES, num_hidden_layers=28), lora=LORA)
    decoder = PackedDecoder(policy, Shortcuts(copies_model=True, flash=True))
    with torch.no_grad():
        decoder.next_logits([0, 1], [(5, 6), (7, 8)])
        with Counting():
            decoder.extend([0, 1], [[9], [9]])
    assert 28 * 7 < launched.total() <= 1400
