from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ratchet.methods.retention.distil import DistilSettings
from ratchet.methods.retention.live import ReplayRecord, neediest
from ratchet.training.distillation import distillation_samples
from ratchet.training.loop import run_step
from ratchet.training.memory import EnvMemory
from ratchet.training.stage import Step
from tests.helpers import stage_of, tiny_policy
from tests.methods.test_retention import remembered


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    return remembered(tiny_policy(), tmp_path_factory.mktemp("memory"))


def later_stage(policy, memory, retention, envs=("old",)):
    stage = stage_of(policy, method={"retention": retention}, minibatch_rows=8)
    stage.memory, stage.say = dict.fromkeys(envs, memory), (said := []).append
    return stage, said


def test_the_loss_is_the_divergence_from_the_earlier_policy_over_all_its_choices(memory):
    rows, learner = memory.taught_rows()[:8], stage_of(tiny_policy(seed=1)).learner
    expected = []
    for row, now in zip(rows, learner.top_tokens(rows, 16), strict=True):
        for place, allowed in enumerate(row.masks):
            then, new = (dict(zip(top.tokens[place], top.log_probs[place], strict=True)) for top in (row.teacher, now))
            expected.append(sum(np.exp(then[token]) * (then[token] - new[token]) for token in allowed))
    measured = learner.update([distillation_samples("old", rows, 2.0)], 0)
    assert np.mean(expected) > 0.01
    assert [measured["loss/old"], measured["loss/total"] / 2] == pytest.approx([np.mean(expected)] * 2, rel=1e-2)


def test_a_memory_without_lessons_teaches_the_probabilities_of_its_won_rows(memory):
    rows = EnvMemory(successes=memory.successes).taught_rows()
    assert [tuple(row.teacher.log_probs[:, 0]) for row in rows] == [row.sampled_log_probs for row in memory.successes]
    assert stage_of(tiny_policy()).learner.update([distillation_samples("old", rows, 1.0)], 0)["loss/old"] > 0


@pytest.mark.parametrize("count", [1, 7, 40])
def test_a_steps_cost_does_not_grow_with_the_earlier_stages_and_each_keeps_its_weight(policy, memory, count):
    stage, _ = later_stage(policy, memory, {"kind": "none"}, [f"old{number}" for number in range(count)])
    step = Step(0, samples=distillation_samples("own", memory.taught_rows()[:40], 1.0))
    DistilSettings(token_share=0.25, kl_weight=2).build().add_samples(stage, step)
    own, added = ([len(one.row.tokens) for one in samples] for samples in (step.samples, step.spread_samples))
    assert 0.25 * sum(own) <= sum(added) < 0.25 * sum(own) + max(added)
    terms = [sample.terms[0] for sample in step.spread_samples]
    assert sum(term.coefficient * sum(term.weights) / term.normaliser for term in terms) == pytest.approx(2 * count)


def test_live_plays_what_it_can_distils_all_and_says_which(policy, memory):
    stage, said = later_stage(policy, memory, {"kind": "live", "delta": 1}, ["old", "gone"])
    stage.memory["empty"], stage.earlier = EnvMemory(), {"old": replace(stage, env_name="old", kinds=[])}
    metrics = run_step([stage], 0)
    assert said == [
        "stage protects old by playing it, and from its memory.",
        "stage protects gone from its memory alone, and does not play it.",
        "stage cannot protect empty, since no episode of it was kept.",
    ]
    assert (metrics["retention/played/old"], metrics["retention/played/gone"]) == (1, 0)
    assert metrics["episodes"] == (8 + 4) * 3
    assert min(metrics[f"retention/distilled_rows/{env}"] for env in ("old", "gone")) > 0
    assert min(metrics["loss/replayed_imitation"], metrics["loss/distillation"]) > 0


def test_environments_are_replayed_by_need():
    standings = {"solved": ReplayRecord(), "middling": ReplayRecord(), "fallen": ReplayRecord()}
    for name, successes in {"solved": [1] * 8, "middling": [0.5] * 8, "fallen": [1] * 4 + [0] * 4}.items():
        for success in successes:
            standings[name].note(success)
    visits, total = Counter(neediest(standings) for _ in range(100)), sum(one.need for one in standings.values())
    assert visits["fallen"] > visits["middling"] > visits["solved"] > 0
    assert visits == pytest.approx({name: 100 * one.need / total for name, one in standings.items()}, abs=1)
