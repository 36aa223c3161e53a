import math
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ratchet.config.model import POCKET_MARKER, ModelSettings
from ratchet.models import distribution
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket_weights import has_pocket_passes
from ratchet.models.policy import Policy
from ratchet.models.sampling.decoders import best_decoder
from ratchet.models.sampling.packed_decoder import PackedDecoder
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.sampling.serial_decoder import SerialDecoder
from ratchet.training.loop import run_step
from ratchet.training.ports import Request
from ratchet.training.rollout import Play, roll_out
from ratchet.training.samples import rows_of
from tests.helpers import POCKET_PROMPT, agent_of, doors, stage_of, tiny_policy

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}


def assert_ratio_is_one(policy, prompt, temperature=0.6):
    env = doors()
    plays = [Play(task, seed) for seed, task in enumerate(env.tasks("train")[:6])]
    episodes = roll_out(agent_of(policy, prompt), env, plays, temperature)
    rows = [row for episode in episodes for row in rows_of(episode.turns, temperature)]
    assert rows
    for row, scores in zip(rows, TorchLearner(policy).score(rows), strict=True):
        assert scores == pytest.approx(row.sampled_log_probs, abs=2e-4)
    return episodes


@pytest.mark.parametrize("context", ["transcript", "window"])
@pytest.mark.parametrize("actions", ["choice", "free"])
def test_the_ratio_is_one_whatever_the_models_own_sampling_defaults(context, actions):
    policy = tiny_policy(sampler_width=4, microbatch_tokens=50)
    policy.model.generation_config.update(do_sample=True, top_k=2, top_p=0.5, repetition_penalty=2.0)
    assert_ratio_is_one(policy, POCKET_PROMPT.model_copy(update={"context": context, "actions": actions}))


@pytest.mark.parametrize(
    ("architecture", "options", "decoder"),
    [
        ("llama", GROUPED, PackedDecoder),
        ("mistral", GROUPED | {"sliding_window": 8}, PackedDecoder),
        ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}, PackedDecoder),
        ("gemma2", GROUPED | {"sliding_window": 8}, SerialDecoder),
        ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}, SerialDecoder),
        ("mamba", {"hidden_size": 32, "num_hidden_layers": 2}, SerialDecoder),
    ],
)
def test_other_architectures_sample_what_they_score(policy, architecture, options, decoder, monkeypatch):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, vocab_size=len(policy.tokenizer), **options)
    other = Policy(AutoModelForCausalLM.from_config(config), policy.tokenizer, policy.settings)
    with torch.no_grad():
        assert isinstance(best_decoder(other), decoder)
    whole = assert_ratio_is_one(other, POCKET_PROMPT)
    # With a large vocabulary, the head makes only the logits that some choice allows.
    monkeypatch.setattr(distribution, "LARGE_VOCABULARY", 1)
    narrowed = assert_ratio_is_one(other, POCKET_PROMPT)
    assert [one.turns[-1].prompt for one in narrowed] == [one.turns[-1].prompt for one in whole]


@torch.no_grad()
def test_the_pocket_models_own_pass_follows_every_weight_after_a_reset(policy):
    decoder, sequences = PackedDecoder(policy), [(5, 6, 7, 8, 9), (9, 5)]
    decoder.next_logits([0, 1], sequences)
    for weight in policy.model.parameters():
        weight += 0.3 * torch.randn_like(weight)
    decoder.reset()
    decoder.next_logits([0, 1], [tokens[:-1] for tokens in sequences])
    plain = SerialDecoder(policy).next_logits([0, 1], sequences)
    assert has_pocket_passes(policy)
    torch.testing.assert_close(decoder.next_logits([0, 1], sequences), plain, atol=1e-4, rtol=1e-4)


def test_the_sampled_ids_are_the_trained_ids_even_where_they_are_not_canonical(policy):
    episodes = assert_ratio_is_one(policy, POCKET_PROMPT.model_copy(update={"actions": "free"}), temperature=2)
    turns = episodes[0].turns
    assert any(policy.codec.encode(policy.codec.decode(turn.reply.tokens)) != turn.reply.tokens for turn in turns)
    [row] = rows_of(turns, 2)
    assert [row.tokens[place] for place in row.positions] == [token for turn in turns for token in turn.reply.tokens]


def test_choices_are_drawn_with_their_reported_probabilities(policy):
    end = policy.codec.end
    choices = [(5, end), (5, 6, end), (9, 9, 9, end)]
    sampler = TorchSampler(policy)
    replies = [
        reply
        for batch in range(16)
        for reply in sampler.sample([Request(n, (7, 8), choices, 1, 128 * batch + n) for n in range(128)], 1.0)
    ]
    counts = Counter(reply.tokens for reply in replies)
    assert set(counts) == set(choices)
    for reply in replies[:20]:
        assert counts[reply.tokens] / len(replies) == pytest.approx(math.exp(sum(reply.log_probs)), abs=0.04)


def test_forced_tokens_and_finished_replies_cost_no_forward_pass(policy):
    sampler, fed, end = TorchSampler(policy), [], policy.codec.end
    policy.model.get_input_embeddings().register_forward_hook(lambda _, given, __: fed.append(given[0].numel()))
    requests = [
        Request(0, (7, 8), [(5, 5, 5, end)], 9, 0),
        Request(1, (7, 8), [(5, 5, 5, end), (5, 5, 6, end)], 9, 0),
        Request(2, (7, 8, 9), None, 3, 0),
    ]
    replies = sampler.sample(requests, 1.0)
    assert fed == [4 + 3, 1, 1]
    assert [reply.decided() for reply in replies] == [[], [2], [0, 1, 2]]

    fed.clear()
    sampler.sample([Request(2, (7, 8, 9, *replies[2].tokens, 4), None, 1, 0)], 1.0)
    assert fed == [2], "the next turn should feed only what is new"


@pytest.mark.parametrize("is_pocket", [True, False])
@pytest.mark.parametrize("microbatch_tokens", [4096, 12])
def test_a_prefix_is_computed_once_for_all_the_slots_that_share_it(microbatch_tokens, is_pocket):
    policy, fed = tiny_policy(microbatch_tokens=microbatch_tokens), []
    if not is_pocket:
        delattr(policy.config, POCKET_MARKER)
    rules, goal, other_goal = tuple(range(2, 32)), tuple(range(40, 50)), tuple(range(50, 60))
    first = [(*rules, *goal, 7), (*rules, *other_goal, 7), (*rules, *goal, 7), (9, 8), (*rules, *goal, 8, 9)]
    second = [(*tokens, *range(60, 68)) for tokens in first]
    slots, packed = [3, 0, 40, 1, 2], PackedDecoder(policy)
    policy.model.get_input_embeddings().register_forward_hook(lambda _, given, __: fed.append(given[0].numel()))
    for sequences, expected in [(first, 30 + 10 + 10 + 1 + 1 + 1 + 2 + 2), (second, 4 * 8 + 1)]:
        with torch.no_grad():
            plain = SerialDecoder(policy).next_logits(slots, sequences)
            fed.clear()
            torch.testing.assert_close(packed.next_logits(slots, sequences), plain, atol=1e-4, rtol=1e-4)
        assert sum(fed) == expected


def test_a_sampled_end_token_is_trained_although_it_is_also_the_padding(policy):
    assert policy.tokenizer.pad_token_id == policy.codec.end
    policy.model.lm_head.bias = torch.nn.Parameter(torch.zeros(len(policy.tokenizer)))
    policy.model.lm_head.bias.data[policy.codec.end] = 3
    episodes = assert_ratio_is_one(policy, POCKET_PROMPT.model_copy(update={"actions": "free", "context": "window"}))
    ended = [turn for episode in episodes for turn in episode.turns if policy.codec.end in turn.reply.tokens]
    assert len({len(turn.reply.tokens) for turn in ended}) > 1
    for turn in ended:
        [row] = rows_of([turn], 1)
        assert turn.reply.tokens.index(policy.codec.end) == len(turn.reply.tokens) - 1
        assert row.positions[-1] == len(row.tokens) - 1


def test_after_a_large_update_it_agrees_with_a_freshly_loaded_model(policy, tmp_path):
    stage = stage_of(policy, learning_rate=0.05)
    run_step([stage], 0)
    policy.save(tmp_path)
    fresh = agent_of(Policy.load(tmp_path, ModelSettings(device="cpu")))
    plays = [Play(task, 1) for task in stage.env.tasks("train")[:24]]
    assert roll_out(stage.agent, stage.env, plays, 1.0) == roll_out(fresh, stage.env, plays, 1.0)


def test_temperature_zero_is_greedy(policy):
    replies = TorchSampler(policy).sample([Request(seed, (7, 8), None, 1, seed) for seed in range(4)], 0)
    assert {reply.tokens for reply in replies} == {
        (policy.model(torch.tensor([[7, 8]])).logits[0, -1].argmax().item(),)
    }
