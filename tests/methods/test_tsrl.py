import json

import pytest

from examples.colour_doors import ColourDoors
from ratchet.episodes import Episode, Group
from ratchet.methods.supervision.tsrl import Tsrl, TsrlSettings, is_triggered, supervision_weight
from ratchet.training.imitation import correction_rows
from ratchet.training.loop import run_step
from ratchet.training.stage import Step
from tests.helpers import doors, stage_of, tiny_policy, weights_of


@pytest.mark.parametrize(
    ("rate", "delta", "expected"),
    [(0, 0, True), (1 / 8, 0, False), (2 / 8, 0.25, True), (3 / 8, 0.25, False), (3 / 10, 0.3, True), (1, 1, True)],
)
def test_the_trigger_includes_delta_itself(rate, delta, expected):
    assert is_triggered(rate, delta) is expected


@pytest.mark.parametrize(("step", "expected"), [(0, 1), (25, 0.75), (99, 0.01), (100, 0), (149, 0)])
def test_lambda_falls_in_a_line_and_stays_at_zero(step, expected):
    assert supervision_weight(step, 100) == pytest.approx(expected)


def played(stage, number, *outcomes):
    tasks = stage.env.tasks("train")
    groups = [
        Group(task, [Episode(task, "", (), won, won, 10 * won, "done") for won in wins])
        for task, wins in zip(tasks, outcomes, strict=False)
    ]
    return Step(number, sampled=groups, kept=[])


def test_the_loss_is_averaged_over_all_groups_even_those_that_were_filtered_out(policy):
    stage = stage_of(policy)
    step = played(stage, 25, [False, False], [True, False], [False, False], [True, True])
    Tsrl(TsrlSettings()).add_samples(stage, step)
    rows = [stage.demonstration_rows(stage.demonstrations[step.sampled[n].task.id]) for n in (0, 2)]
    mean_nlls = [-sum(scores) / len(scores) for [scores] in map(stage.learner.score, rows)]

    losses = stage.learner.update([step.samples], learning_rate=0)

    assert losses["loss/imitation"] == pytest.approx(sum(mean_nlls) / 4, rel=1e-5)
    assert losses["loss/total"] == pytest.approx(0.75 * sum(mean_nlls) / 4, rel=1e-5)
    assert step.metrics == {
        "trigger_rate": 0.5,
        "lambda": 0.75,
        "expert_tokens": sum(len(row.positions) for [row] in rows),
        "missing_demonstrations": 0,
    }


def test_a_missing_demonstration_is_counted_and_no_other_takes_its_place(policy):
    stage = stage_of(policy)
    step = played(stage, 0, [False])
    del stage.demonstrations[step.sampled[0].task.id]
    Tsrl(TsrlSettings()).add_samples(stage, step)
    assert (step.samples, step.metrics["missing_demonstrations"]) == ([], 1)


def test_with_lambda_zero_the_update_is_exactly_grpos():
    def trained(supervision):
        policy = tiny_policy()
        metrics = run_step([stage_of(policy, method={"supervision": supervision}, minibatch_rows=8)], 5)
        return weights_of(policy), metrics

    grpo, _ = trained({"kind": "none"})
    annealed, metrics = trained({"kind": "tsrl", "anneal_steps": 5})
    assert metrics["trigger_rate"] > 0
    assert annealed.equal(grpo)
    assert not trained({"kind": "tsrl", "anneal_steps": 6})[0].equal(grpo)


def test_the_policys_states_can_be_labelled_alone_or_beside_the_experts_own_episode(policy):
    stage = stage_of(policy)
    groups = stage.rollout(Step(0), stage.tasks(Step(0)))
    lost = next(one for group in groups for one in group.episodes if not one.success)

    def imitated(**settings):
        step = Step(0, sampled=[Group(lost.task, [lost])], kept=[])
        Tsrl(TsrlSettings(source="solver", **settings)).add_samples(stage, step)
        return [sample.row for sample in step.samples]

    visited = correction_rows(stage.agent, stage.env, lost, stage.env.expert(lost.task))
    assert imitated(label_visited="only") == visited != []
    assert imitated() == stage.recorded_rows(lost.task) != []
    assert imitated(label_visited=True) == imitated() + visited


def test_recorded_demonstrations_cannot_label_the_policys_states():
    with pytest.raises(ValueError, match="an expert that can be asked"):
        TsrlSettings(label_visited="only")


class NoExpert(ColourDoors):
    def expert(self, task):
        return None


def test_with_no_expert_it_imitates_the_policys_own_earlier_successes(policy):
    stage = stage_of(policy, doors(NoExpert, train_tasks=8), group_size=2)
    history = [run_step([stage], number) for number in range(6)]
    assert history[0]["expert_tokens"] == 0 < history[0]["missing_demonstrations"]
    assert sum(metrics["expert_tokens"] for metrics in history) > 0

    restored = Tsrl(TsrlSettings())
    restored.restore(json.loads(json.dumps(stage.kinds[1].state())))
    assert restored.state() == stage.kinds[1].state() != {}
