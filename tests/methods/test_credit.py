import json
import threading

import numpy as np
import pytest

from ratchet.common.errors import OutageError
from ratchet.methods.credit.scalar import ScalarSettings
from ratchet.methods.credit.triage import TriageSettings
from ratchet.methods.credit.turn_credit import corrected
from ratchet.methods.credit.value import ValueSettings, fitted, value_differences
from ratchet.training.loop import run_step
from ratchet.training.stage import Step
from tests.helpers import completion, serving, stage_of
from tests.methods.episodes import episode, group_of

# To the embedded judge: exploration, no progress, regression and decisive.
WIN = episode(10, ("hall", "look"), ("room", "back"), ("hall", "look"), ("room", "leave"))


def advantages_under(settings, stage, *episodes):
    group = group_of(*episodes or [WIN])
    group.advantages = [[1.0] * len(one.turns) for one in group.episodes]
    settings.build().score(stage, step := Step(0, kept=[group]))
    return [value for turns in group.advantages for value in turns], step.metrics


def test_whitening_is_over_all_turns_after_the_correction():
    assert corrected([1, 1, -1], [1, -0.5, 0.5], 0.2, whiten=False) == pytest.approx([1.2, 0.9, -0.9])
    # Mean 0.4, deviation 1.1358.
    assert corrected([1, 1, -1], [1, -0.5, 0.5], 0.2, True) == pytest.approx([0.7044, 0.4402, -1.1446], abs=1e-4)
    assert corrected([0, 0], [1, 1], 0.2, whiten=True) == [0, 0]


def test_each_role_has_the_papers_constant_and_the_mix_is_logged(policy):
    advantages, metrics = advantages_under(TriageSettings(whiten=False), stage_of(policy))
    assert advantages == pytest.approx([1.1, 0.98, 0.9, 1.2])
    assert [value for name, value in metrics.items() if name.startswith("roles/")] == [0.25] * 4
    ablated, _ = advantages_under(TriageSettings(whiten=False, regression=0, weight=0.4), stage_of(policy))
    assert ablated == pytest.approx([1.2, 0.96, 1, 1.4])


def test_the_shuffled_control_deals_out_the_same_credits(policy):
    plain, shuffled = (
        advantages_under(TriageSettings(shuffle=one), stage_of(policy), WIN, WIN)[0] for one in (False, True)
    )
    assert sorted(shuffled) == pytest.approx(sorted(plain))
    assert shuffled != pytest.approx(plain)


def test_the_embedded_scalar_is_the_change_in_progress_and_then_the_ending(policy):
    stage = stage_of(policy)
    stage.env.progress = lambda task, goal, observations: [0, 4, 1, 2, 2]
    assert advantages_under(ScalarSettings(whiten=False), stage)[0] == pytest.approx([1.2, 0.85, 1.05, 1.2])


def test_value_differences_end_at_the_outcome():
    assert value_differences([0.5, 0.8, 0.3], success=True) == pytest.approx([0.3, -0.5, 0.7])
    # Two points at ±1: the rate is 4, and the first gradient 0.5.
    assert fitted(np.zeros(1), np.array([[1.0], [-1.0]]), np.array([1.0, 0.0]), steps=1) == [2]


def test_the_value_head_starts_at_a_half_and_learns_from_the_hidden_state(policy):
    stage = stage_of(policy, method={"credit": {"kind": "value"}}, tasks=32, learning_rate=1e-12)
    errors = [run_step([stage], number)["credit/value_error"] for number in range(4)]
    assert errors[0] == 0.25 > errors[-1] + 0.03
    assert advantages_under(ValueSettings(whiten=False), stage)[0] == pytest.approx([1, 1, 1, 1.1])


def asked(request):
    return json.loads(json.loads(request.body)["messages"][1]["content"])


def test_the_llm_judge_is_asked_at_once_and_never_twice_and_a_failure_counts_for_nothing(policy, tmp_path):
    together, said = threading.Barrier(4), []

    def respond(request):
        if len(requests) <= 4:
            together.wait(timeout=30)
        action = asked(request)["judged"]["action"]
        return completion({"role": {"look": "exploration", "leave": "decisive"}.get(action, "splendid")})

    stage = stage_of(policy, cache=tmp_path)
    stage.say = said.append
    with serving(respond) as (url, requests):
        settings = TriageSettings(whiten=False, judge={"kind": "llm", "url": url, "model": "judge", "attempts": 1})
        for total in (4, 5):
            advantages, metrics = advantages_under(settings, stage, WIN, WIN)
            assert (advantages, len(requests)) == (pytest.approx([1.1, 1, 1.1, 1.2] * 2), total)
    assert (metrics["credit/failed_judgements"], "no answer to 1 of 4" in said[0]) == (2, True)


def test_the_llm_scalar_must_lie_within_one_and_a_judge_that_never_answers_stops_the_stage(policy, tmp_path):
    stage, numbers = stage_of(policy, cache=tmp_path), [7]
    with serving(lambda request: completion({"number": numbers[-1]})) as (url, _):
        settings = ScalarSettings(whiten=False, judge={"kind": "llm", "url": url, "model": "judge"})
        with pytest.raises(OutageError, match="no answer to 4 of 4"):
            advantages_under(settings, stage)
        numbers.append(-0.5)
        assert advantages_under(settings, stage)[0] == pytest.approx([0.9] * 4)
    assert not any(b"hall" in file.read_bytes() for file in tmp_path.rglob("*.sqlite"))
