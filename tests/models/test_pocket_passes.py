"""The pocket model's own passes give what the model's do."""

import random
import threading
from copy import deepcopy

import pytest
import torch

from ratchet.config.model import ModelSettings
from ratchet.models.learning import pocket_pass as learning
from ratchet.models.learning import two_threads
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.architecture import new_pocket
from ratchet.models.sampling.packed_decoder import PackedDecoder
from ratchet.models.sampling.serial_decoder import SerialDecoder
from tests.helpers import TEXTS
from tests.models.rows import BRANCHING, accumulate_gradients, gradients
from tests.models.test_update_paths import plain_gradients


@torch.no_grad()
def disturbed(policy):
    """The norms' weights start at 1, which would hide a mistake in folding them."""
    for weight in policy.trainable().values():
        weight += 0.1 * torch.randn_like(weight)
    return policy


def pocket(layers=2, **settings):
    shape = {"width": 32, "layers": layers}
    return disturbed(new_pocket(TEXTS * 3, ModelSettings(device="cpu", threads=1, pocket=shape, **settings), 0))


@pytest.fixture
def threads(monkeypatch):
    """The threads in which the learner's pass runs."""
    seen, attend = set(), learning._attend
    monkeypatch.setattr(learning, "_attend", lambda *given: seen.add(threading.get_ident()) or attend(*given))
    return seen


@pytest.mark.parametrize(
    ("layers", "least_tokens", "frozen"), [(1, 999, False), (2, 999, False), (3, 1, False), (2, 1, True)]
)
def test_the_learners_pass_gives_the_plain_gradients(monkeypatch, threads, layers, least_tokens, frozen):
    policy = pocket(layers)
    policy.model.get_input_embeddings().weight.requires_grad_(not frozen)
    learner, reference = TorchLearner(policy), deepcopy(policy.model)
    expected = plain_gradients(disturbed(policy), reference, BRANCHING)
    monkeypatch.setattr(learning, "_LEAST_SHARED_TOKENS", least_tokens)
    threads.clear()
    accumulate_gradients(learner, BRANCHING)
    assert threads and (len(threads) > 1) == (least_tokens == 1)
    assert (gradients(policy) - expected).norm() < 1e-4 * expected.norm()


def test_the_gradients_are_the_same_to_the_bit_whichever_half_is_first(monkeypatch):
    monkeypatch.setattr(learning, "_LEAST_SHARED_TOKENS", 1)
    learner = TorchLearner(policy := pocket())
    accumulate_gradients(learner, BRANCHING)
    together = gradients(policy)
    for both in (lambda first, second: (first(), second()), lambda first, second: (second(), first())[::-1]):
        monkeypatch.setattr(two_threads, "_both", both)
        accumulate_gradients(learner, BRANCHING)
        assert torch.equal(gradients(policy), together)


def test_a_hook_on_a_layer_still_sees_the_pass():
    learner, calls = TorchLearner(policy := pocket()), []
    with policy.model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: calls.append(1)):
        learner.score([BRANCHING[0].row])
    assert calls == [1]


@pytest.mark.parametrize(("layers", "microbatch_tokens"), [(1, 4096), (2, 4096), (3, 100)])
@torch.no_grad()
def test_the_samplers_pass_follows_slots_that_grow_share_prefixes_and_start_again(layers, microbatch_tokens):
    policy, rng = pocket(layers, microbatch_tokens=microbatch_tokens), random.Random(0)
    decoder, held = PackedDecoder(policy), dict.fromkeys(range(6), ())
    for _ in range(8):
        slots, before = rng.sample(range(6), rng.randint(1, 4)), dict(held)
        for slot in slots:
            start = rng.choice([before[slot], before[slot], before[slots[0]][:30], ()])
            held[slot] = (*start, *rng.choices(range(2, 250), k=rng.choice([1, 1, 5, 110])))
        sequences, only = [held[slot] for slot in slots], rng.choice([[], [3, 8, 200]])
        plain = SerialDecoder(policy).next_logits(slots, sequences, only)
        torch.testing.assert_close(decoder.next_logits(slots, sequences, only), plain, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_earlier_rollouts_leave_no_trace_in_the_samplers_results():
    def logits(decoder):
        decoder.reset()
        decoder.next_logits([0, 1, 2], [tuple(range(2, 9)), tuple(range(9, 49)), tuple(range(50, 170))])
        return decoder.extend([0, 1, 2], [[5], [6, 7], list(range(100, 190))])

    used, weight = PackedDecoder(policy := pocket()), policy.model.model.layers[0].self_attn.v_proj.weight
    expected, sound = logits(PackedDecoder(policy)), weight.clone()
    for held in (torch.nan * sound, sound):
        weight.copy_(held)
        used.reset()
        used.next_logits(range(5), [tuple(range(2 + slot, 250)) * 2 for slot in range(5)])
        weight.copy_(sound)
        assert torch.equal(logits(used), expected)
