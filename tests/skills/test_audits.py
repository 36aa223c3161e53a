"""SLIM's audits, with a scripted policy and skills of known worth."""

from collections import Counter

import pytest

from ratchet.common.seeds import derive_seed
from ratchet.methods.skills.accumulate import AccumulateSettings
from ratchet.methods.skills.slim import SlimSettings
from ratchet.methods.skills.withdraw import WithdrawSettings
from ratchet.skills.audit import Audit, AuditRound, AuditSettings
from ratchet.skills.bank import RetrievalSettings
from ratchet.skills.library import StagePosition
from tests.skills.planted_world import ENV, PlantedWorld, planted_library, retirement_rates, scripted_policy
from tests.skills.planting import active, attempts, give_experience, kind_over, operations, run_audits

POSITION = StagePosition(0, "stage", 10)


def one_type():
    return PlantedWorld({"one": 32})


def test_planted_skills_get_what_they_deserve():
    rates = retirement_rates(100)
    assert rates["helpful"] <= 0.02
    assert rates["harmful"] >= 0.95
    assert rates["rare"] == rates["both redundant"] == 0
    assert rates["one redundant"] > 0.3


def test_both_arms_play_the_same_validation_tasks_and_seeds_and_nothing_twice():
    library, plays = planted_library({"a": "one", "b": "one"}, PlantedWorld({"one": 50})), []

    def play(env, batch):
        plays.extend(batch)
        return scripted_policy(0)(env, batch)

    audit = Audit(library, ENV, play, AuditSettings(), POSITION)
    audit.success_by_type()
    assert [audit.measure([skill]).pairs for skill in library.bank.skills] == [32, 32]
    assert len(plays) == len(set(plays)) == 96
    assert set(Counter((one.task, one.seed) for one in plays).values()) == {3}
    assert {frozenset(one.skills) for one in plays} == {frozenset("ab"), frozenset("a"), frozenset("b")}
    assert all(one.task.id.startswith("validation/") for one in plays)
    assert [skill.exposure for skill in library.bank.skills] == [32, 32]


def test_a_pair_with_a_lost_episode_is_left_out_and_not_scored():
    library = planted_library({"a": "one"}, one_type())

    def play(env, batch):
        won = scripted_policy(0, lambda shown: 1)(env, batch)
        return [
            None if one.task.id.endswith("/0") and one.skills else episode
            for one, episode in zip(batch, won, strict=True)
        ]

    measured = Audit(library, ENV, play, AuditSettings(), POSITION).measure(library.bank.skills)
    assert (measured.pairs, measured.difference) == (31, 0)


@pytest.mark.parametrize("rule", ["paper", "confidence"])
@pytest.mark.parametrize("estimator", ["leave_one_out", "withholding"])
@pytest.mark.parametrize("twin", ["one", "general"])
def test_of_two_redundant_skills_one_goes_and_the_other_shows_its_worth(rule, estimator, twin):
    slim = kind_over(SlimSettings(rule=rule, estimator=estimator), {"a": "one", "b": twin}, one_type())
    run_audits(slim, lambda shown: bool(shown), count=12)
    [survivor] = active(slim)
    assert operations(slim, survivor)[-1] == "retain"


@pytest.mark.parametrize(("estimator", "left"), [("leave_one_out", []), ("withholding", ["h"])])
def test_only_the_papers_audit_gives_the_general_skills_one_verdict(estimator, left):
    slim = kind_over(SlimSettings(estimator=estimator), {"g": "general", "h": "general"}, one_type())
    run_audits(slim, lambda shown: "g" not in shown)
    assert active(slim) == left


def test_a_rare_skill_gets_its_turn():
    world = PlantedWorld({"one": 200, "two": 200, "five": 2})
    slim = kind_over(SlimSettings(busiest=1), {"a": "one", "b": "two", "rare": "five"}, world)
    run_audits(slim, lambda shown: bool(shown), count=3)
    assert "retain" in operations(slim, "rare")


def test_an_empty_bank_grows_from_training_episodes_alone():
    slim = kind_over(SlimSettings(), {}, one_type())
    give_experience(slim, "one")
    run_audits(slim, lambda shown: bool(shown), count=2)
    [skill] = slim.library.bank.skills
    assert (skill.type, operations(slim, skill.id)) == ("one", ["expand", "retain"])
    assert '"heat with stove"' in skill.principle
    assert (skill.provenance.stage, skill.provenance.step) == ("stage", 10)
    assert {task.partition("/")[0] for task in skill.provenance.tasks} == {"train"}


@pytest.mark.parametrize(
    ("success", "settings", "written"),
    [
        (0, {}, 1),
        (1, {}, 0),
        (0, {"expansion": {"min_failures": 25}}, 0),
        (0, {"ablation": "no_expand"}, 0),
    ],
)
def test_a_weak_skill_is_joined_by_a_new_one(success, settings, written):
    slim = kind_over(SlimSettings(**settings), {"weak": "one"}, one_type())
    give_experience(slim, "one", skills=["weak"])
    run_audits(slim, lambda shown: success)
    assert [skill.provenance.weak_skill for skill in slim.library.bank.skills[1:]] == ["weak"] * written


@pytest.mark.parametrize(
    ("helps", "is_last", "expected"),
    [(True, False, ["retain"] * 3), (False, False, ["hold", "hold", "retire"]), (False, True, ["retire"])],
)
def test_a_written_skill_stays_only_if_its_trial_shows_that_it_helps(helps, is_last, expected):
    slim = kind_over(SlimSettings(), {}, one_type())
    give_experience(slim, "one")
    run_audits(slim, lambda shown: 0)
    run_audits(slim, lambda shown: helps and bool(shown), count=3, first=2, is_last=is_last)
    assert operations(slim, slim.library.bank.skills[0].id) == ["expand", *expected]


def test_a_written_skill_that_no_task_is_shown_does_not_outlast_the_stage():
    slim = kind_over(SlimSettings(), {}, one_type())
    give_experience(slim, "one")
    run_audits(slim, lambda shown: 0)
    slim.library.bank.skills[0].type = "absent"
    run_audits(slim, lambda shown: 0, first=2, is_last=True)
    assert active(slim) == []


def test_a_type_has_one_skill_on_trial_at_a_time():
    slim = kind_over(SlimSettings(), {}, one_type())
    give_experience(slim, "one")
    run_audits(slim, lambda shown: 0)
    [first] = active(slim)
    for attempt in (*attempts("one", True, "open oven"), *attempts("one", False, "sing")):
        slim.expander.experience.add(attempt)
    run_audits(slim, lambda shown: 0, first=2)
    assert active(slim) == [first]
    run_audits(slim, lambda shown: 0, count=2, first=3)
    [second] = active(slim)
    assert second != first


def test_a_skill_that_was_written_without_a_trial_is_not_put_on_one_later():
    paper = kind_over(SlimSettings(rule="paper"), {}, one_type())
    give_experience(paper, "one")
    run_audits(paper, lambda shown: 0)
    slim = SlimSettings().build_with(paper.library)
    run_audits(slim, lambda shown: 0, stage="later", is_last=True)
    assert len(active(slim)) == 1


def test_many_weak_skills_ask_the_writer_a_limited_number_of_times_and_report_one_refusal_once():
    types, said = {f"s{number}": "one" for number in range(30)}, []
    slim = kind_over(SlimSettings(busiest=30), types, one_type())
    slim.library.say, slim.library.bank.retrieval[ENV] = said.append, RetrievalSettings(top_k=30, min_cosine=-1)
    for attempt in attempts("one", False, "wait", skills=types):
        slim.expander.experience.add(attempt)
    run_audits(slim, lambda shown: 0)
    assert (slim.expander.refused, len(said)) == (16, 1)


def test_no_retire_keeps_even_a_harmful_skill():
    slim = kind_over(SlimSettings(ablation="no_retire"), {"a": "one"}, one_type())
    run_audits(slim, lambda shown: not shown, count=5)
    assert (active(slim), set(operations(slim, "a"))) == (["a"], {"hold"})


def test_a_random_audit_retires_at_its_rate_whatever_a_skill_is_worth():
    retired = 0
    for seed in range(200):
        slim = kind_over(SlimSettings(ablation="random_audit"), {"a": "one"}, PlantedWorld({"one": 2}))
        slim.audit(AuditRound(scripted_policy(0, bool), StagePosition(seed, "stage", 10), len))
        retired += not active(slim)
    assert 25 <= retired <= 55


def test_a_fixed_size_holds_with_a_replacement_and_without():
    slim = kind_over(SlimSettings(ablation="fixed_size"), {"a": "one"}, one_type())
    run_audits(slim, lambda shown: "a" not in shown, count=4)
    assert active(slim) == ["a"]
    give_experience(slim, "one", skills=["a"])
    run_audits(slim, lambda shown: "a" not in shown, first=5)
    assert (len(active(slim)), operations(slim, "a")[-1]) == (1, "retire")


def test_a_fixed_size_does_not_push_out_both_of_a_redundant_pair():
    slim = kind_over(SlimSettings(ablation="fixed_size"), {"a": "one", "b": "one"}, PlantedWorld({"one": 32, "two": 8}))
    give_experience(slim, "one", skills=["a", "b"])
    for attempt in (*attempts("two", True, "open door"), *attempts("two", False, "wait")):
        slim.expander.experience.add(attempt)
    run_audits(slim, lambda shown: 0)
    assert (len(active(slim)), len({"a", "b"} & set(active(slim)))) == (2, 1)


def test_failures_that_two_skills_share_are_answered_once():
    slim = kind_over(SlimSettings(), {"a": "one", "b": "one"}, one_type())
    give_experience(slim, "one", skills=["a", "b"])
    run_audits(slim, lambda shown: 0)
    assert (len(active(slim)), slim.expander.refused) == (3, 0)


@pytest.mark.parametrize(("forgotten", "revival", "back"), [(True, 2, True), (False, 2, False), (True, 0, False)])
def test_a_skill_that_was_absorbed_comes_back_once_the_policy_has_forgotten(forgotten, revival, back):
    slim = kind_over(SlimSettings(revival=revival), {"a": "one"}, one_type())
    run_audits(slim, lambda shown: 1, count=6, stage="first")
    assert active(slim) == []
    run_audits(slim, lambda shown: bool(shown) or not forgotten, stage="second")
    assert (active(slim) == ["a"], slim.library.decisions[-1].revived) == (back, back)


def test_accumulate_adds_for_a_failing_type_and_never_removes():
    kind = kind_over(AccumulateSettings(), {"a": "one"}, one_type())
    give_experience(kind, "one", skills=["a"])
    run_audits(kind, lambda shown: "a" not in shown, count=5)
    assert (len(active(kind)), [decision.op for decision in kind.library.decisions]) == (2, ["expand"])


def test_withdraw_keeps_the_most_helpful_groups_within_a_falling_budget():
    settings = WithdrawSettings()
    assert [settings.budget(step, 6) for step in range(6)] == [6, 6, 3, 3, 0, 0]
    kind = kind_over(settings, {"a": "one", "b": "two", "c": "two", "d": "three"})
    play = scripted_policy(0, lambda shown: "b" in shown)
    kind.cut_to(1, play, POSITION)
    assert active(kind) == ["b", "c"]
    kind.cut_to(0, play, POSITION)
    assert active(kind) == []


def test_an_audit_has_the_seed_that_earlier_releases_gave_it():
    assert derive_seed(POSITION, "env") == 8800135070190996717
