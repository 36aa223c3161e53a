import json
import math
from dataclasses import replace
from statistics import fmean

import pytest

from ratchet.common.errors import OutageError
from ratchet.episodes import Reply
from ratchet.llm.client import LlmClient
from ratchet.llm.settings import LlmSettings
from ratchet.methods.supervision.expert_sources import OwnSuccesses
from ratchet.methods.supervision.luffy import centred
from ratchet.methods.supervision.teacher import LlmTeacher
from ratchet.methods.supervision.tsrl import TsrlSettings, supervision_weight
from ratchet.prompts.settings import PromptSettings
from ratchet.training.demonstrations import Demonstration
from ratchet.training.imitation import correction_rows, own_rows, target_count
from ratchet.training.loop import run_step
from ratchet.training.samples import ClippedRatio
from ratchet.training.stage import Step
from tests.helpers import completion, doors, serving, stage_of, tiny_policy, weights_of
from tests.methods.episodes import episode, group_of

NO_BACKBONE = {"backbone": {"kind": "none"}}


def mean_nll(stage, rows):
    return -fmean(value for row in stage.learner.score(rows) for value in row)


def through_hooks(stage, number=0):
    step = Step(number)
    for hook in ("before_step", "gather", "score", "add_samples"):
        for kind in stage.kinds:
            getattr(kind, hook)(stage, step)
    return step


def test_sft_plays_nothing_and_its_loss_is_the_mean_over_demonstrations(policy):
    stage = stage_of(policy, method=NO_BACKBONE | {"supervision": {"kind": "sft"}})
    expected = fmean(mean_nll(stage, stage.recorded_rows(task)) for task in stage.tasks(Step(0)))
    metrics = run_step([stage], 0)
    assert (metrics["loss/total"], "success" in metrics) == (pytest.approx(expected, rel=1e-5), False)


def test_joint_adds_alpha_times_that_loss_on_every_task(policy):
    stage = stage_of(
        policy,
        method={"supervision": {"kind": "joint", "weight": 0.5}, "backbone": {"kind": "grpo", "entropy": 0, "kl": 0}},
    )
    expected = fmean(mean_nll(stage, stage.recorded_rows(task)) for task in stage.tasks(Step(200)))
    metrics = run_step([stage], 200)
    assert metrics["loss/total"] - metrics["loss/policy"] == pytest.approx(0.5 * expected, rel=1e-4)


@pytest.mark.parametrize("backbone", ["grpo", "dapo"])
def test_sft_then_rl_is_sft_and_then_a_fresh_stage_of_rl(backbone):
    chained, apart, rl = tiny_policy(), tiny_policy(), {"backbone": {"kind": backbone}}
    whole = stage_of(chained, method=rl | {"supervision": {"kind": "sft_then_rl"}})
    history = [run_step([whole], number) for number in range(4)]
    for method, numbers in (
        (NO_BACKBONE | {"supervision": {"kind": "sft"}}, (0, 1)),
        (rl | {"supervision": {"kind": "none"}}, (2, 3)),
    ):
        stage = stage_of(apart, method=method)
        for number in numbers:
            run_step([stage], number)
    assert ["success" in metrics for metrics in history] == [False, False, True, True]
    assert weights_of(chained).equal(weights_of(apart))


def test_iterative_sft_plays_once_a_round_and_imitates_only_its_wins(policy):
    stage = stage_of(policy, method=NO_BACKBONE | {"supervision": {"kind": "iterative_sft", "round_steps": 3}})
    steps = [through_hooks(stage, number) for number in range(4)]
    assert [len(step.sampled) for step in steps] == [24, 0, 0, 8]
    wins = [one for group in steps[0].sampled[8:16] for one in group.episodes if one.success]
    expected = fmean(mean_nll(stage, own_rows(one)) for one in wins)
    assert stage.learner.update([steps[1].samples], 0)["loss/total"] == pytest.approx(expected, rel=1e-5)


def test_luffys_advantages_are_centred_and_not_scaled():
    assert centred([[0, 0], [10], [0], [10]]) == [[-5, -5], [5], [-5], [5]]
    assert centred([[0], [10], []]) == [[-5], [5], []]


def test_luffy_puts_the_expert_in_each_group_with_no_clip_and_no_kl(policy):
    stage = stage_of(policy, method={"supervision": {"kind": "luffy"}}, group_size=4)
    step, shaped, tokens = through_hooks(stage), 0, 0
    for group in step.sampled:
        mean = (sum(one.reward for one in group.episodes) + 10) / 4
        assert [own[0] for own in group.advantages] == [one.reward - mean for one in group.episodes]
        [log_probs] = stage.learner.score(stage.recorded_rows(group.task))
        shaped += sum(-(10 - mean) * math.exp(value) / (math.exp(value) + 0.1) for value in log_probs)
        tokens += len(log_probs) + sum(target_count(own_rows(one)) for one in group.episodes)
    terms = [term for sample in step.samples for term in sample.terms]
    assert ({len(group.episodes) for group in step.sampled}, {term.normaliser for term in terms}) == ({3}, {tokens})
    assert all(term.loss.low == 0 and term.loss.high > 1e6 for term in terms if isinstance(term.loss, ClippedRatio))
    losses = stage.learner.update([step.samples], 0)
    assert (losses["loss/expert"], "loss/kl" in losses) == (pytest.approx(shaped / tokens, rel=1e-4), False)


def test_with_no_annealing_the_weight_is_fixed():
    assert supervision_weight(500, None, 0.1) == 0.1


@pytest.mark.parametrize(("threshold", "triggered"), [(None, 1), (0.8, 1), (0.7, 0)])
def test_a_good_enough_score_counts_as_a_success(policy, threshold, triggered):
    step = Step(0, sampled=[group_of(episode(0, ("a", "b"), score=0.7), episode(0, ("a", "b"), score=0.2))])
    TsrlSettings(success_score=threshold).build().add_samples(stage_of(policy), step)
    assert step.metrics["trigger_rate"] == triggered


def supervised(stage):
    return [sample for sample in through_hooks(stage).samples if sample.terms[0].name == "imitation"]


@pytest.mark.parametrize("backbone", ["grpo", "dapo", "gigpo"])
def test_the_online_solver_teaches_what_the_buffer_does(policy, backbone):
    online = stage_of(
        policy, method={"backbone": {"kind": backbone}, "supervision": {"kind": "tsrl", "source": "solver"}}
    )
    online.demonstrations = {}
    assert supervised(online) == supervised(stage_of(policy, method={"backbone": {"kind": backbone}})) != []


def test_cached_successes_are_used_on_request_although_there_is_a_buffer(policy):
    stage = stage_of(policy, doors(train_tasks=8), {"supervision": {"kind": "tsrl", "source": "cached"}})
    history = [run_step([stage], number) for number in range(4)]
    assert history[0]["expert_tokens"] == 0 < history[0]["missing_demonstrations"]
    assert sum(metrics["expert_tokens"] for metrics in history) > 0


def reads_the_note(request):
    now = json.loads(json.loads(request.body)["messages"][1]["content"])["now"]
    action = f"open {now.split()[-1]}" if now.startswith("The note says") else "read note"
    return completion({"reason": "The note knows.", "action": action})


@pytest.mark.parametrize(
    ("respond", "teaches", "complains"),
    [
        (reads_the_note, True, False),
        (lambda request: completion({"reason": "", "action": "read note"}), False, False),
        (lambda request: (400, {}, b""), False, True),
    ],
)
def test_only_what_an_llm_teacher_wins_is_imitated(policy, respond, teaches, complains):
    with serving(respond) as (url, _):
        teacher = {"kind": "tsrl", "source": "teacher", "teacher": {"url": url, "model": "teacher"}}
        stage = stage_of(policy, method={"supervision": teacher})
        stage.say = (said := []).append
        assert supervised(stage) == (supervised(stage_of(policy)) if teaches else [])
    assert bool(said) == complains


def test_visited_states_get_the_experts_action_after_the_policys_own_history(policy):
    stage = stage_of(policy)
    episodes = (one for group in stage.rollout(Step(0), stage.tasks(Step(0))) for one in group.episodes)
    lost = next(one for one in episodes if not one.success and len(one.turns) == 2)
    rows = correction_rows(stage.agent, stage.env, lost, stage.env.expert(lost.task))
    right = Demonstration(task=lost.task.id, actions=("read note", f"open {lost.turns[1].observation.split()[-1]}"))
    assert rows == stage.demonstration_rows(right)
    labelling = {"supervision": {"kind": "tsrl", "source": "solver", "label_visited": True}}
    assert len(supervised(stage_of(policy, method=labelling))) > len(supervised(stage))


def offered_to_the_teacher(env, **prompt):
    with serving(lambda request: completion({"reason": "Why not.", "action": "look"})) as (url, requests):
        teacher = LlmTeacher(LlmClient(LlmSettings(url=url, model="teacher")), env, PromptSettings(**prompt))
        with env.start(env.tasks("train")[0]) as session:
            teacher.advise(session.goal, [], session.observation)
            sayable = [*env.brief_wording.choices(session.goal, session.observation).values()]
    return json.loads(json.loads(requests[0].body)["messages"][1]["content"])["available_actions"], sayable


def test_the_teacher_is_told_how_to_write_an_action(open_env):
    offered, _ = offered_to_the_teacher(open_env("searchqa"), actions="free", wording="full")
    assert ("<search>" in offered, "<answer>" in offered) == (True, True)


def test_the_teacher_is_offered_only_what_the_policy_can_say(open_env):
    offered, sayable = offered_to_the_teacher(open_env("webshop"), actions="choice", wording="brief")
    assert offered == sayable


def test_a_teacher_that_stays_silent_stops_the_stage(policy):
    with serving(lambda request: (401, {}, b"")) as (url, _), pytest.raises(OutageError, match="in a row"):
        teacher = {"kind": "tsrl", "delta": 1, "source": "teacher", "teacher": {"url": url, "model": "teacher"}}
        stage = stage_of(policy, method={"supervision": teacher})
        for number in range(3):
            run_step([stage], number)


def test_a_cached_success_keeps_the_policys_own_reasoning(policy):
    said = Reply(policy.codec.encode("<think>The note says red.</think><action>open red</action>"), ())
    won = episode(10, ("hall", "open red"))
    cache = OwnSuccesses(None)
    cache.remember(group_of(replace(won, turns=(replace(won.turns[0], reply=said),))), policy.codec)
    assert cache.best["0"][1].reasons == ("The note says red.",)


def test_luffys_expert_gets_the_reward_of_its_own_episode(policy):
    stage = stage_of(policy, method={"supervision": {"kind": "luffy"}}, group_size=2)
    stage.env.reward = lambda final: 4 * final.success * (final.text == "The door opens.")
    assert {group.advantages[0][0] for group in through_hooks(stage).sampled} == {-2, 0}
