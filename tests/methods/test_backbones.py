import json
import math
import random
from dataclasses import replace
from statistics import fmean

import pytest
import torch

from examples.colour_doors import ColourDoors
from ratchet.methods.backbone.dapo import DapoSettings, has_contrast
from ratchet.methods.backbone.gigpo import GigpoSettings, step_advantages
from ratchet.methods.backbone.gspo import GspoSettings
from ratchet.models.learning.losses import Predictions
from ratchet.training.loop import run_step
from ratchet.training.samples import ClippedWeight, ReplyRatio
from ratchet.training.stage import Step
from tests.helpers import POCKET_PROMPT, doors, stage_of, tiny_policy, weights_of
from tests.methods.episodes import episode, group_of

UNSUPERVISED = {"supervision": {"kind": "none"}}


def trained(method, steps=2):
    policy = tiny_policy()
    stage = stage_of(policy, method=UNSUPERVISED | method)
    for number in range(steps):
        run_step([stage], number)
    return weights_of(policy)


def test_dapo_fills_its_batch_with_groups_whose_rewards_differ(policy):
    stage, step = stage_of(policy), Step(0)
    dapo = DapoSettings().build()
    for hook in (dapo.gather, dapo.score, dapo.add_samples):
        hook(stage, step)
    assert len(step.sampled) == step.metrics["dapo/drawn_groups"] > 8
    assert step.kept == list(filter(has_contrast, step.sampled))[:8]
    assert len(step.kept) == step.metrics["dapo/kept_groups"] == 8
    assert {(sample.terms[0].loss.low, sample.terms[0].loss.high) for sample in step.samples} == {(0.8, 1.28)}


def test_a_draw_across_two_batches_plays_the_tasks_and_seeds_of_whole_batches(policy):
    stage, step = stage_of(policy), Step(3)
    whole = [group for number in (0, 1) for group in stage.rollout(step, stage.tasks(step, number), number)]
    drawn = stage.rollout_at(step, range(5, 11))
    assert list(drawn) == list(range(5, 11))
    assert [replies_of(group) for group in drawn.values()] == [replies_of(group) for group in whole[5:11]]


def replies_of(group):
    return group.task, [[turn.reply.tokens for turn in episode.turns] for episode in group.episodes]


def gathered(dapo, stage, number, share):
    """Return a step in which each group has contrast by chance, and what a draw of whole batches keeps and draws."""
    chance, step = random.Random(number), Step(number)
    groups = [group_of(episode(0), episode(10 * (chance.random() < share))) for _ in range(80)]
    stage.rollout_at = lambda step, places: {place: groups[place] for place in places}
    dapo.gather(stage, step)
    kept, barren = [], 0
    for drawn in range(8, 81, 8):
        found = list(filter(has_contrast, groups[drawn - 8 : drawn]))
        kept, barren = kept + found, 0 if found else barren + 1
        if len(kept) >= 8 or barren == 2:
            break
    return step, kept[:8], drawn


@pytest.mark.parametrize(("share", "most_drawn"), [(0.08, 1.02), (0.4, 1), (0.8, 0.85)])
def test_dapo_keeps_the_groups_that_whole_batches_give_in_fewer_rounds(policy, share, most_drawn):
    stage, dapo = stage_of(policy), DapoSettings().build()
    steps, kept, drawn = zip(*(gathered(dapo, stage, number, share) for number in range(200)), strict=True)
    assert [list(map(id, step.kept)) for step in steps] == [list(map(id, groups)) for groups in kept]
    assert fmean(step.metrics["dapo/drawn_groups"] for step in steps) <= most_drawn * fmean(drawn)
    assert fmean(step.metrics["dapo/rounds"] for step in steps) < 0.75 * fmean(drawn) / 8


def test_a_restored_dapo_draws_what_the_first_would_have(policy):
    stage, (first, restored, fresh) = stage_of(policy), (DapoSettings().build() for _ in range(3))
    gathered(first, stage, 0, 0.4)
    restored.restore(json.loads(json.dumps(first.state())))
    fresh.restore({})
    went_on, resumed, began = (gathered(dapo, stage, 1, 0.4)[0].metrics for dapo in (first, restored, fresh))
    assert went_on == resumed != began


class Locked(ColourDoors):
    def reward(self, final):
        return 0


class Hopeless(Locked):
    """Only the expert's replays, which read the note first, can win."""

    def start(self, task):
        session = super().start(task)
        step = session.step
        session.step = lambda action: step(action if self.is_replaying else "knock")
        return session

    is_replaying = True


def test_where_every_group_fails_dapo_gives_up_and_the_triggers_still_fire(policy):
    stage = stage_of(policy, env := doors(Hopeless), {"backbone": {"kind": "dapo", "rounds": 3}})
    rollout = stage.rollout_at

    def hopeless_rollout(*arguments):
        env.is_replaying = False
        groups = rollout(*arguments)
        env.is_replaying = True
        return groups

    stage.rollout_at = hopeless_rollout
    metrics = run_step([stage], 0)
    assert (metrics["dapo/rounds"], metrics["dapo/kept_groups"], metrics["trigger_rate"]) == (2, 0, 1)
    assert (metrics["loss/imitation"] > 0, "loss/policy" in metrics) == (True, False)


def test_dapo_stops_drawing_after_barren_rounds_and_still_teaches_format(policy):
    stage, step, dapo, rounds = stage_of(policy), Step(0), DapoSettings().build(), []
    unreadable = group_of(episode(0, ("start", None)), episode(0, ("start", None)))
    mixed = group_of(episode(0, ("start", "open red")), episode(0, ("start", None)))

    def rollout(step, places):
        rounds.append(places)
        groups = {place: mixed if place == 1 else unreadable for place in places}
        step.sampled += groups.values()
        return groups

    stage.rollout_at = rollout
    dapo.gather(stage, step)
    dapo.score(stage, step)
    [[in_format], [out_of_format]] = mixed.advantages
    assert (rounds, step.kept) == ([range(8), range(8, 16)], [mixed])
    assert in_format > 0 > out_of_format


def test_where_every_reward_is_equal_and_nothing_supervises_the_weights_stay(policy):
    before = weights_of(policy)
    run_step([stage_of(policy, doors(Locked), UNSUPERVISED | {"backbone": {"kind": "dapo", "rounds": 2}})], 0)
    assert weights_of(policy).equal(before)


def test_gigpos_step_advantages_against_numbers_worked_by_hand():
    episodes = [episode(10, ("hall", "a"), ("room", "b")), episode(0, ("hall", "c")), episode(10, ("hall", "d"))]
    # The hall's returns are 9.5, 0 and 10: mean 6.5, deviation 5.635. The room is a singleton.
    expected = [[0.5324, 0], [-1.1536], [0.6211]]
    assert step_advantages(episodes, 0.95, 0.1, 0) == [pytest.approx(one, abs=1e-4) for one in expected]


def test_gigpo_adds_the_two_levels(policy):
    step = Step(0, kept=[group_of(episode(10, ("hall", "a"), ("room", "b")), episode(0, ("hall", "c")))])
    GigpoSettings(step_weight=0.5).build().score(stage_of(policy), step)
    expected = [[1.5 * 0.7071, 0.7071], [-1.5 * 0.7071]]
    assert step.kept[0].advantages == [pytest.approx(one, abs=1e-4) for one in expected]


def test_an_invalid_turn_is_penalised_within_its_step_group():
    won = episode(10, ("hall", None), ("hall", "a"))
    [[invalid, valid]] = step_advantages([replace(won, reward=0)], 0.95, 0.1, std_floor=1)
    assert (invalid, valid) == pytest.approx((-0.05, 0.05), abs=1e-6)


@pytest.mark.parametrize(
    "method",
    [
        {"backbone": {"kind": "gigpo", "step_weight": 0}},
        {"supervision": {"kind": "joint", "weight": 0}},
        {"supervision": {"kind": "tsrl", "weight": 0, "source": "solver"}},
        {"supervision": {"kind": "sft_then_rl", "sft_steps": 0}},
        *({"credit": {"kind": kind, "weight": 0, "whiten": False}} for kind in ("triage", "scalar", "value")),
        {"retention": {"kind": "guard"}},
    ],
)
def test_with_its_weight_at_zero_a_method_is_exactly_grpo(method):
    assert trained(method).equal(trained({}))


def ratios_moved_by(loss, moves, advantages, replies=()):
    """Return each token's loss, and the gradient of their sum with respect to the log-probabilities."""
    now, zeros = torch.tensor(moves, requires_grad=True), torch.zeros(len(moves))
    values = Predictions(now, zeros, zeros, zeros, zeros + 1, zeros).losses(
        loss, torch.arange(len(moves)), advantages, replies
    )
    return values.tolist(), torch.autograd.grad(values.sum(), now)[0].tolist()


def test_gspo_clips_a_reply_as_a_whole_on_the_geometric_mean_of_its_ratios():
    moves, advantages = [0.5, -0.4, 0.3, 0.1, 0.3], [2, 2, 1, 1, -1]
    values, gradient = ratios_moved_by(ReplyRatio(0.9, 1.1), moves, advantages, replies=[0, 0, 7, 7, 9])
    assert values == pytest.approx([-2 * math.exp(0.05)] * 2 + [-1.1] * 2 + [math.exp(0.3)])
    assert gradient == pytest.approx([-2 * math.exp(0.05)] * 2 + [0, 0, math.exp(0.3)])


def test_cispo_clips_the_weight_and_keeps_every_gradient():
    _, gradient = ratios_moved_by(ClippedWeight(2), [-3.0, 0.5, 1.0, 1.0], [1, 1, 1, -1])
    assert gradient == pytest.approx([-math.exp(-3), -math.exp(0.5), -2, 2])


def test_gspo_weighs_every_reply_alike(policy):
    stage, step = stage_of(policy, prompt=POCKET_PROMPT.model_copy(update={"actions": "free"})), Step(0)
    gspo = GspoSettings().build()
    for hook in (gspo.gather, gspo.score, gspo.add_samples):
        hook(stage, step)
    replies = sum(len(episode.turns) for group in step.kept for episode in group.episodes)
    for sample in step.samples:
        assert sample.terms[0].normaliser == pytest.approx(replies)
        assert sum(sample.terms[0].weights) == pytest.approx(len(set(sample.row.turns)))


def test_on_fresh_episodes_cispo_takes_the_step_of_grpo_and_gspo_a_like_one():
    grpo, gspo, cispo = (trained({"backbone": {"kind": kind, "kl": 0}}, 1) for kind in ("grpo", "gspo", "cispo"))
    moved = (grpo - weights_of(tiny_policy())).norm()
    assert (cispo - grpo).norm() < 0.01 * moved
    assert 0 < (gspo - grpo).norm() < moved
