from collections import Counter

import pytest

from ratchet.training.evaluation import evaluate
from ratchet.training.loop import run_step, train
from ratchet.training.stage import Kind, Step
from tests.helpers import POCKET_PROMPT, doors, stage_of, tiny_policy, weights_of


def without_times(history):
    return [{name: value for name, value in metrics.items() if not name.startswith("speed/")} for metrics in history]


@pytest.mark.parametrize("killed_after", [1, 3, 6])
def test_a_stage_that_is_interrupted_ends_as_an_unbroken_one(tmp_path, killed_after):
    def run(checkpoint, stop_at=None):
        def on_step(history):
            steps_run.append(len(history))
            if len(history) == stop_at:
                raise KeyboardInterrupt

        policy, steps_run = tiny_policy(), []
        stage = stage_of(policy, steps=6, checkpoint_every=2, validate_every=3, schedule="linear", minibatch_rows=10)
        history = train([stage], tmp_path / checkpoint, 0.4, on_step)
        return weights_of(policy), without_times(history), steps_run

    weights, history, _ = run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("broken", killed_after)
    resumed_weights, resumed_history, steps_run = run("broken")

    assert steps_run == list(range(killed_after // 2 * 2 + 1, 7))
    assert resumed_weights.equal(weights)
    assert resumed_history == history
    assert [n for n, metrics in enumerate(history) if "validation/success" in metrics] == [2, 5]


def test_each_pass_takes_every_training_task_once(policy):
    stage = stage_of(policy, doors(train_tasks=12), tasks=8)
    taken = [task.id for number in range(3) for task in stage.tasks(Step(number))]
    assert Counter(taken[:12]) == Counter(taken[12:]) == Counter(task.id for task in stage.env.tasks("train"))
    assert taken[:12] != taken[12:]


def test_a_new_kind_sees_every_hook_in_order_and_its_skills_reach_both_kinds_of_row(policy, tmp_path):
    calls, starting_weights = [], weights_of(policy)

    class Spy(Kind):
        def skills_for(self, task):
            return ("read first",)

        def gather(self, stage, step):
            calls.append(("gather", bool(step.kept), bool(step.kept[0].advantages)))

        def score(self, stage, step):
            calls.append(("score", bool(step.kept[0].advantages), bool(step.samples)))

        def add_samples(self, stage, step):
            assert all("hint read first" in policy.codec.decode(sample.row.tokens) for sample in step.samples)
            calls.append(("add_samples", {term.name for sample in step.samples for term in sample.terms}))

        def after_step(self, stage, step):
            calls.append(("after_step", not weights_of(policy).equal(starting_weights)))

        def after_stage(self, stage):
            calls.append("after_stage")

    stage = stage_of(policy, steps=1)
    stage.kinds.append(Spy())
    train([stage], tmp_path / "checkpoint", 0.4, lambda history: None)
    assert calls == [
        ("gather", True, False),
        ("score", True, False),
        ("add_samples", {"policy", "kl", "entropy", "imitation"}),
        ("after_step", True),
        "after_stage",
    ]


@pytest.mark.parametrize(
    ("supervision", "context"), [("tsrl", "transcript"), ("tsrl", "window"), ("none", "transcript")]
)
def test_the_worked_example_is_learned_from_scratch(policy, supervision, context):
    prompt = POCKET_PROMPT.model_copy(update={"context": context})
    stage = stage_of(policy, None, {"supervision": {"kind": supervision}}, prompt, group_size=4, minibatch_rows=16)
    assert evaluate(stage.agent, stage.env, "test", 0.4, 0).success < 0.6
    for number in range(40):
        run_step([stage], number)
    assert evaluate(stage.agent, stage.env, "test", 0.4, 0).success > 0.9
