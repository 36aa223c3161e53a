import pytest

from ratchet.methods.backbone.grpo import group_advantages
from ratchet.training.loop import run_step
from ratchet.training.stage import Step
from tests.helpers import doors, stage_of, weights_of

WIN_AND_LOSS = ([10, 0], [[0] * 2, [0] * 4])


def test_by_episode_a_win_and_a_loss_are_symmetric():
    win, loss = group_advantages(*WIN_AND_LOSS, by_row=False, std_floor=0)
    assert win == pytest.approx([0.7071] * 2, abs=1e-4)
    assert loss == pytest.approx([-0.7071] * 4, abs=1e-4)


def test_by_row_the_longer_episode_weighs_more():
    win, loss = group_advantages(*WIN_AND_LOSS, by_row=True, std_floor=0)
    assert win == pytest.approx([1.2910] * 2, abs=1e-4)
    assert loss == pytest.approx([-0.6455] * 4, abs=1e-4)


def test_only_the_invalid_turn_pays_its_penalty():
    # Episode values 9.95 and 0: mean 4.975, deviation 7.0357.
    win, loss = group_advantages([10, 0], [[0, 0.1], [0]], by_row=False, std_floor=0)
    assert win + loss == pytest.approx([0.71421, 0.70000, -0.70711], abs=1e-5)


def test_the_floor_stops_an_all_fail_group_from_inflating_the_penalty():
    group = ([0, 0], [[0.1], [0]])
    assert group_advantages(*group, by_row=False, std_floor=0)[0] == pytest.approx([-0.7071], abs=1e-4)
    assert group_advantages(*group, by_row=False, std_floor=1)[0] == pytest.approx([-0.05], abs=1e-4)


@pytest.mark.parametrize("other", [[0, 0.1], [0.1, 0] * 3, [0.1, 0] * 24 + [0]])
def test_nearly_tied_episodes_with_unequal_turns_do_not_explode(other):
    first, _ = group_advantages([0, 0], [[0.1, 0], other], by_row=False, std_floor=0)
    assert first == pytest.approx([-0.5, 0.5], abs=0.01)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("rewards", [[0, 0, 0], [10, 10, 10], [10]])
def test_equal_rewards_give_zero_advantages(rewards, by_row):
    assert group_advantages(rewards, [[0, 0]] * len(rewards), by_row, 0) == [[0, 0]] * len(rewards)


def test_every_term_is_a_mean_over_all_sampled_tokens(policy):
    stage, step = stage_of(policy), Step(0)
    for hook in (stage.kinds[0].gather, stage.kinds[0].score, stage.kinds[0].add_samples):
        hook(stage, step)
    decided = sum(len(turn.reply.decided()) for group in step.sampled for one in group.episodes for turn in one.turns)
    terms = [term for sample in step.samples for term in sample.terms]
    assert {(term.name, term.coefficient, term.normaliser) for term in terms} == {
        ("policy", 1, decided),
        ("kl", 0.01, decided),
        ("entropy", -0.001, decided),
    }


def test_a_step_in_which_nothing_carries_a_gradient_changes_nothing(policy):
    env = doors()
    env.reward = lambda final: 0.0
    before = weights_of(policy)
    metrics = run_step(
        [stage_of(policy, env, {"backbone": {"kind": "grpo", "kl": 0, "entropy": 0}, "supervision": {"kind": "none"}})],
        0,
    )
    assert metrics["reward"] == 0
    assert weights_of(policy).equal(before)
