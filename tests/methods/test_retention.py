import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from ratchet.methods.retention.guard import GuardSettings, in_rotation, lost_shares
from ratchet.methods.retention.replay import ReplaySettings
from ratchet.training.drift import Drift, divergence
from ratchet.training.imitation import target_count
from ratchet.training.loop import run_step, train
from ratchet.training.memory import EnvMemory
from ratchet.training.memory_recorder import MemoryRecorder
from ratchet.training.stage import Step
from tests.helpers import doors, stage_of


def remembered(policy, tmp_path, method=None, **train_settings):
    stage, recorder = stage_of(policy, method=method, **train_settings), MemoryRecorder()
    stage.kinds = [*stage.kinds, recorder]
    train([stage], tmp_path / "checkpoint", 0.4, lambda history: None)
    return recorder.kept


def test_the_memory_is_bounded_and_has_the_final_policys_probabilities(policy, tmp_path):
    kept = remembered(policy, tmp_path, memory_rows=10, drift_rows=5)
    assert (len(kept.successes), len(kept.probes)) == (10, 5)
    for rows in (kept.successes, kept.probes):
        assert [list(row.sampled_log_probs) for row in rows] == stage_of(policy).learner.score(rows)


def test_lessons_hold_the_final_policys_likeliest_tokens_on_other_rows_than_the_probes(policy, tmp_path):
    kept = remembered(policy, tmp_path, lesson_rows=30, drift_rows=5)
    taught = EnvMemory.model_validate_json(kept.model_dump_json()).taught_rows()
    assert len(taught) == 30
    for row, scores in zip(taught, stage_of(policy).learner.score(taught), strict=True):
        own = row.teacher.tokens == [[row.tokens[position]] for position in row.positions]
        assert row.teacher.log_probs[own].tolist() == pytest.approx(scores, abs=1e-5)
        assert np.exp(row.teacher.log_probs).sum(-1) == pytest.approx(1, abs=1e-4)


def test_a_stage_that_only_imitates_plays_at_its_end_for_a_memory(policy, tmp_path):
    assert remembered(policy, tmp_path, {"backbone": {"kind": "none"}, "supervision": {"kind": "sft"}}).successes


def test_the_rule_and_the_rotation():
    assert lost_shares([math.log(0.8), math.log(0.5)], [math.log(0.2), math.log(0.9)]) == pytest.approx([0.75, 0])
    assert [in_rotation("abcde", 2, step) for step in range(3)] == [["a", "b"], ["c", "d"], ["e", "a"]]
    assert in_rotation("ab", 5, 3) == ["a", "b"]


@pytest.fixture
def three_have_fallen(policy, tmp_path):
    """A later stage, in whose memory of ten rows three were once likelier than they are now."""
    kept, stage = remembered(policy, tmp_path, memory_rows=10), stage_of(policy)
    fallen = [replace(row, sampled_log_probs=(0.0,) * len(row.positions)) for row in kept.successes[:3]]
    stage.memory = {"old": kept.model_copy(update={"successes": [*fallen, *kept.successes[3:]]})}
    return stage, fallen


def test_the_guard_rehearses_only_what_has_fallen(three_have_fallen):
    stage, fallen = three_have_fallen
    GuardSettings(checked=10, weight=2).build().add_samples(stage, step := Step(0))
    assert step.metrics == {"retention/fallen/old": 0.3, "retention/rehearsed_tokens/old": target_count(fallen)}
    expected = 2 * sum(fmean(-x * (1 - math.exp(x)) for x in row) for row in stage.learner.score(fallen)) / 10
    assert stage.learner.update([step.samples], 0)["loss/total"] == pytest.approx(expected, rel=1e-5)


def test_replay_spends_the_same_tokens_on_other_rows(three_have_fallen):
    stage, fallen = three_have_fallen
    steps = [Step(number) for number in range(20)]
    for step in steps:
        ReplaySettings(checked=10).build().add_samples(stage, step)
    spent = fmean(step.metrics["retention/rehearsed_tokens/old"] for step in steps)
    assert spent == pytest.approx(target_count(fallen), rel=0.15)
    assert any(sample.row not in fallen for step in steps for sample in step.samples)
    GuardSettings(checked=10).build().add_samples(stage, guarded := Step(0))
    totals = [sum(sum(sample.terms[0].weights) for sample in step.samples) for step in (guarded, steps[0])]
    assert totals[0] == pytest.approx(totals[1])


def test_a_guard_with_nothing_to_guard_says_so(policy):
    stage = stage_of(policy, method={"retention": {"kind": "guard"}})
    stage.memory, stage.say = {"old": EnvMemory()}, (said := []).append
    run_step([stage], 0)
    assert said == ["stage cannot protect old, since no won episode of it was kept."]


def test_episodes_whose_text_is_withheld_are_not_kept(policy, tmp_path):
    (env := doors()).reportable = lambda text: "withheld"
    assert remembered(policy, tmp_path, env=env) == EnvMemory(successes=[], probes=[], lessons=[])


def test_the_estimate_is_the_kl_divergence_where_tokens_come_in_their_true_shares():
    before, after = [math.log(0.75)] * 3 + [math.log(0.25)], [math.log(0.5)] * 4
    assert divergence(before, after) == pytest.approx(0.75 * math.log(1.5) + 0.25 * math.log(0.5))


def test_drift_is_from_the_memory_and_energy_sums_twice_each_updates(policy, tmp_path):
    stage = stage_of(policy)
    stage.memory, stage.kinds = {"old": (kept := remembered(policy, tmp_path))}, [*stage.kinds, Drift()]
    scores, history = [[value for row in kept.probes for value in row.sampled_log_probs]], []
    for number in range(2):
        history.append(run_step([stage], number))
        scores.append([value for row in stage.learner.score(kept.probes) for value in row])
    assert history[1]["drift/old"] == pytest.approx(divergence(scores[0], scores[2]))
    energy = 2 * (divergence(scores[0], scores[1]) + divergence(scores[1], scores[2]))
    assert history[1]["energy/old"] == pytest.approx(energy)
    assert energy > 0
