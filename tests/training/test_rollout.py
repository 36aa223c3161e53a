from collections import Counter

import pytest

from examples.colour_doors import ColourDoors, Hallway
from ratchet.common.errors import RatchetError
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from ratchet.training.loop import run_step
from ratchet.training.rollout import Play, roll_out
from tests.helpers import POCKET_PROMPT, agent_of, doors, stage_of, tiny_policy


class Watched(ColourDoors):
    """Breaks down in a task's first step for as long as `crashes` has some left for it."""

    def __init__(self, *given):
        super().__init__(*given)
        self.crashes, self.steps, self.open, self.most_open = Counter(), 0, 0, 0

    def start(env, task):
        class Session(Hallway):
            def step(self, action):
                env.steps += 1
                if env.crashes[task.id] > 0:
                    env.crashes[task.id] -= 1
                    raise ConnectionError("the simulator died")
                return super().step(action)

            def close(self):
                env.open -= 1

        env.open += 1
        env.most_open = max(env.most_open, env.open)
        return Session(task)


def plays_of(env, count=12):
    return [Play(task, seed) for seed, task in enumerate(env.tasks("train")[:count])]


def actions_of(episodes):
    return [episode and [turn.action for turn in episode.turns] for episode in episodes]


def test_episodes_are_the_same_together_one_by_one_and_in_lanes(policy):
    env, laned = doors(), doors(Watched)
    laned.lanes = 3
    together = actions_of(roll_out(agent_of(policy), env, plays_of(env), 1.0))
    assert len({len(actions) for actions in together}) > 1
    assert actions_of(roll_out(agent_of(tiny_policy(sampler_width=1)), env, plays_of(env), 1.0)) == together
    assert actions_of(roll_out(agent_of(policy), laned, plays_of(env), 1.0)) == together
    assert laned.most_open <= 3


def test_a_crash_is_retried_and_then_left_out(policy):
    env = doors(Watched)
    plays = plays_of(env)
    unbroken = actions_of(roll_out(agent_of(policy), env, plays, 1.0))
    env.crashes.update({plays[0].task.id: 1, plays[1].task.id: 99})
    assert actions_of(roll_out(agent_of(policy), env, plays, 1.0)) == [unbroken[0], None, *unbroken[2:]]
    assert env.open == 0


def test_a_crash_never_fires_the_trigger_or_counts_as_a_failure(policy):
    env = doors(Watched, train_tasks=8, evaluation_tasks=8)
    stage = stage_of(policy, env, {"supervision": {"kind": "tsrl", "delta": 1}})
    env.crashes.update({env.tasks("train")[0].id: 99, env.tasks("test")[0].id: 99})
    metrics = run_step([stage], 0)
    assert (metrics["lost_episodes"], metrics["missing_demonstrations"]) == (3, 0)
    result = evaluate(stage.agent, env, "test", 0.4, 0)
    assert (len(result.outcomes), result.lost) == (7, 1)


def test_a_crash_while_a_demonstration_is_made_or_replayed_is_retried_and_never_leaves_a_step_empty(policy):
    env = doors(Watched)
    env.crashes.update({"1": 1, "2": 99})
    stage = stage_of(policy, env)
    assert {"1", "2"} & stage.demonstrations.keys() == {"1"}
    env.crashes["1"] = 1
    assert stage.demonstration_rows(stage.demonstrations["1"])
    env.crashes["1"] = 2
    with pytest.raises(RatchetError, match="twice in the demonstration of 1: ConnectionError"):
        stage.demonstration_rows(stage.demonstrations["1"])


def test_an_outage_never_passes_for_an_expert_that_knows_nothing():
    env = doors(Watched)
    env.crashes.update({str(number): 99 for number in range(200)})
    with pytest.raises(RatchetError, match="ConnectionError: the simulator died"):
        demonstrations.collect(env)


def test_many_crashes_stop_the_run(policy):
    env = doors(Watched)
    env.crashes.update({play.task.id: 99 for play in plays_of(env, 6)})
    with pytest.raises(RatchetError, match=r"4 of 12 episodes.*the simulator died"):
        roll_out(agent_of(policy), env, plays_of(env), 1.0)


def test_a_reply_out_of_format_costs_a_turn_and_never_reaches_the_environment(policy):
    env = doors(Watched)
    [episode] = roll_out(
        agent_of(policy, POCKET_PROMPT.model_copy(update={"actions": "free"})), env, plays_of(env, 1), 1
    )
    assert (actions_of([episode]), episode.stop, env.steps) == ([[None] * 3], "turn limit", 0)


def test_evaluation_plays_each_test_task_k_times(policy):
    env = doors(evaluation_samples=3)
    result = evaluate(agent_of(policy), env, "test", 1.0, 0)
    assert Counter(outcome.task for outcome in result.outcomes) == {str(seed): 3 for seed in range(250, 350)}
    assert (
        len({tuple(outcome.actions) for outcome in result.outcomes[:30] if outcome.task == result.outcomes[0].task}) > 1
    )
