"""Where a model's rotary frequencies depend on the input's length, every row still gets its own."""

from copy import deepcopy

import pytest
import torch
from transformers import AutoModelForCausalLM

from ratchet.config.model import ModelSettings
from ratchet.models.frozen import TorchFrozenModel
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.models.sampling.packed_decoder import PackedDecoder
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.sampling.serial_decoder import SerialDecoder
from ratchet.training.ports import Request
from ratchet.training.samples import CrossEntropy, Sample, Term, text_row
from tests.models.rows import accumulate_gradients, gradients
from tests.models.tiny_models import save_model

CPU, SWITCH = ModelSettings(device="cpu", threads=1), 40
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 5.0, 9.0, 30.0]}
KINDS = {
    "longrope": ("phi3", 512, LONG_ROPE | {"original_max_position_embeddings": SWITCH}),
    "dynamic": ("llama", SWITCH, {"rope_type": "dynamic", "factor": 8.0}),
}
TEXT = tuple(range(20, 100))
# They share a prefix. One is long, one is short, and one has targets on both sides of the switch.
PROMPTS = [TEXT[:70], TEXT[:12], TEXT[: SWITCH - 2]]
ROWS = [text_row(prompt, (3, 1, 4, 1, 5)) for prompt in PROMPTS]


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    architecture, context, rope = KINDS[request.param]
    lengths = {"max_position_embeddings": context, "original_max_position_embeddings": SWITCH}
    return save_model(tmp_path_factory.mktemp("rope"), architecture, rope_parameters=rope, **lengths)


@pytest.fixture(scope="module")
def alone(folder):
    """Gives the next token's log-probabilities, from a model whose rotary embedding has seen no other input."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    unused = model.model.rotary_emb

    def predict(tokens):
        model.model.rotary_emb = deepcopy(unused)
        return model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)

    predict.model = model
    return predict


def own_scores(alone, row):
    return torch.stack([alone(row.tokens[:place])[row.tokens[place]] for place in row.positions])


def test_scores_are_the_models_own_beside_any_row(folder, alone):
    frozen = TorchFrozenModel(folder, CPU)
    expected = [pytest.approx(own_scores(alone, row).tolist(), abs=1e-4) for row in ROWS]
    assert TorchLearner(Policy.load(folder, CPU)).score(ROWS) == expected
    assert frozen.score(ROWS) == expected
    for row, top in zip(ROWS, frozen.top_tokens(ROWS, 1), strict=True):
        likeliest = [alone(row.tokens[:place]).max().item() for place in row.positions]
        assert top.log_probs[:, 0].tolist() == pytest.approx(likeliest, abs=1e-4)


def test_gradients_are_the_models_own(folder, alone):
    policy = Policy.load(folder, CPU)
    samples = [Sample(row, (Term("imitation", CrossEntropy(), [1, 2, 3, 4, 5], 1),)) for row in ROWS]
    accumulate_gradients(TorchLearner(policy), samples)
    loss = -sum(own_scores(alone, row) @ torch.arange(1.0, 6) for row in ROWS)
    expected = torch.cat([one.flatten() for one in torch.autograd.grad(loss, list(alone.model.parameters()))])
    assert (gradients(policy) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("decoder", [PackedDecoder, SerialDecoder])
def test_replies_are_the_models_own_also_across_the_switch(folder, alone, decoder):
    policy = Policy.load(folder, CPU)
    sampler = TorchSampler(policy)
    assert isinstance(sampler._decoder, PackedDecoder)
    sampler._decoder = decoder(policy)
    # In the second round, each slot's cache holds what a sequence of another length left there.
    for prompts in (PROMPTS, PROMPTS[1:] + PROMPTS[:1]):
        replies = sampler.sample([Request(slot, prompt, None, 5, slot) for slot, prompt in enumerate(prompts)], 1.0)
        for prompt, reply in zip(prompts, replies, strict=True):
            expected = own_scores(alone, text_row(prompt, reply.tokens)).tolist()
            assert reply.log_probs == pytest.approx(expected, abs=1e-4)
