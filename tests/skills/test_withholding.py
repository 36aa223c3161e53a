"""Measuring skills in training episodes: on a scripted policy whose likelihoods are known, and on a real one."""

import json
import math
import random
from statistics import fmean, stdev

import pytest

from ratchet.episodes import Episode, Group
from ratchet.methods.skills.slim import SlimSettings
from ratchet.skills.withholding import Tally, Withholding, WithholdingSettings
from ratchet.training.loop import run_step
from ratchet.training.rescoring import log_likelihoods
from ratchet.training.stage import Kind, Step
from tests.helpers import POCKET_PROMPT, doors, stage_of
from tests.skills.planted_world import ENV, PlantedWorld, planted_library
from tests.skills.planting import active, kind_over, run_audits

PULL = {"good": 0.2, "bad": -0.2, "idle": 0.0}
"""How far each skill moves the chance of the right action, which makes a win 60 points likelier."""
BANK = dict.fromkeys(PULL, "general")


def chance_of_acting_well(lines):
    return 0.5 + sum(PULL.get(line, 0) for line in lines)


def likelihoods(asked):
    chances = [(episode.goal == "acted well", chance_of_acting_well(lines)) for episode, lines in asked]
    return [math.log(chance if acted_well else 1 - chance) for acted_well, chance in chances]


def groups_of(withholding, draw, count, size=4):
    def episode(task, ease):
        seed = draw.getrandbits(60)
        acted_well = draw.random() < chance_of_acting_well(withholding.lines_in(task, seed))
        won = draw.random() < ease + 0.6 * acted_well
        return Episode(task, "acted well" * acted_well, (), won, won, won, "done", seed=seed)

    tasks = PlantedWorld({"one": count}).tasks("train")
    return [Group(task, [episode(task, 0.4 * (n % 2)) for _ in range(size)]) for n, task in enumerate(tasks)]


def estimates(rescore, repeats=60):
    library, found = planted_library(BANK), []
    for seed in range(repeats):
        withholding = Withholding(library, WithholdingSettings(rescore=rescore))
        withholding.observe(groups_of(withholding, random.Random(seed), 50), likelihoods)
        found.append({name: tally.estimate for name, tally in withholding.findings.skills.items()})
    return found


def test_estimates_centre_on_the_truth_and_know_their_error_and_rescoring_narrows_them():
    spreads = {}
    for rescore in (False, True):
        found = estimates(rescore)
        for name in ("good", "bad"):
            differences = [one[name].difference for one in found]
            spreads[rescore] = stdev(differences)
            assert fmean(differences) == pytest.approx(0.6 * PULL[name], abs=3 * spreads[rescore] / len(found) ** 0.5)
            assert 0.8 < fmean(one[name].variance for one in found) ** 0.5 / spreads[rescore] < 2
    assert spreads[True] < spreads[False] / 2
    assert [one["idle"].difference for one in found] == pytest.approx([0] * len(found), abs=1e-9)


def test_a_harmful_and_an_idle_general_skill_go_and_the_helpful_one_stays_at_no_cost_in_episodes():
    slim, draw = kind_over(SlimSettings(extra_episodes=0), BANK, PlantedWorld({"one": 8})), random.Random(0)
    left = []
    for number in (1, 2, 3):
        slim.withholding.observe(groups_of(slim.withholding, draw, 80), likelihoods)
        run_audits(slim, pytest.fail, first=number)
        left.append(active(slim))
    assert left == [["good", "idle"], ["good", "idle"], ["good"]]


@pytest.mark.parametrize(("is_needed", "left"), [(True, ["idle"]), (False, [])])
def test_once_tasks_repeat_a_skill_that_training_does_not_need_goes_only_if_validation_agrees(is_needed, left):
    slim = kind_over(SlimSettings(), {"idle": "general"}, PlantedWorld({"one": 32}))
    for number in range(1, 5):
        slim.withholding.findings.outcomes_by_type["one"] = [True]
        slim.withholding.findings.skills["idle"] = Tally(episodes=100_000, shown=75_000, wins=98_000)
        run_audits(slim, lambda shown: bool(shown) or not is_needed, first=number, repeats_tasks=True)
    assert active(slim) == left


def test_validation_pairs_go_to_a_skill_that_training_did_not_meet():
    slim = kind_over(SlimSettings(), BANK | {"rare": "two"}, PlantedWorld({"one": 8, "two": 8}))
    slim.withholding.observe(groups_of(slim.withholding, random.Random(0), 8), likelihoods)
    run_audits(slim, bool)
    assert [one.skill for one in slim.library.decisions if one.measurement] == ["rare"]


@pytest.mark.parametrize(("groups", "paired"), [(2, 1), (30, 2), (40, 3)])
def test_validation_pairs_keep_to_their_share_of_the_episodes(groups, paired):
    slim = kind_over(SlimSettings(), dict.fromkeys("abcd", "general"), PlantedWorld({"one": 8}))
    slim.withholding.observe(groups_of(slim.withholding, random.Random(0), groups), likelihoods)
    run_audits(slim, bool)
    assert sum(bool(one.measurement) for one in slim.library.decisions) == paired


def test_an_episode_measures_few_skills_and_none_that_was_written_from_its_task():
    library = planted_library(dict.fromkeys("abcdef", "general"))
    task = library.envs[ENV].tasks("train")[0]
    library.bank.skills[0].provenance = library.bank.skills[0].provenance.model_copy(update={"tasks": (task.id,)})
    withholding = Withholding(library, WithholdingSettings(chance=0.9, per_episode=2))
    withheld = [set("abcdef") - set(withholding.lines_in(task, seed)) for seed in range(100)]
    assert (max(map(len, withheld)), set().union(*withheld)) == (2, set("bcdef"))


def test_groups_of_one_leave_the_audit_to_validation_pairs():
    slim = kind_over(SlimSettings(), BANK, PlantedWorld({"one": 32}))
    slim.withholding.observe(groups_of(slim.withholding, random.Random(0), 20, size=1), likelihoods)
    run_audits(slim, bool)
    assert [(one.measurement.pairs, one.in_training) for one in slim.library.decisions] == [(32, None)] * 3


def test_findings_survive_a_checkpoint():
    slim, again = kind_over(SlimSettings(), BANK), kind_over(SlimSettings(), BANK)
    slim.withholding.observe(groups_of(slim.withholding, random.Random(0), 8), likelihoods)
    again.restore(json.loads(json.dumps(slim.state())))
    assert again.withholding.findings == slim.withholding.findings
    assert again.withholding.findings.skills["good"].episodes == 32


class Hinting(Kind):
    def skills_for(self, task):
        return ("open door",)


def stage_with_slim(policy, prompt=POCKET_PROMPT):
    stage = stage_of(policy, env := doors(), prompt=prompt, temperature=0.8, steps=20)
    slim = kind_over(SlimSettings(), {"read note": "general", "red": "general"}, env)
    stage.kinds += [Hinting(), slim]
    return stage, slim


@pytest.mark.parametrize("changes", [{}, {"context": "window", "history": 1}, {"actions": "free"}])
def test_rescoring_gives_back_the_samplers_probabilities_and_other_skills_change_them(policy, changes):
    stage, _ = stage_with_slim(policy, POCKET_PROMPT.model_copy(update=changes))
    episodes = [one for group in stage.rollout(Step(0), stage.tasks(Step(0))[:3]) for one in group.episodes]
    sampled = [sum(sum(turn.reply.log_probs) for turn in one.turns) for one in episodes]
    as_played = [(one, stage.skills_in(one.task, one.seed)) for one in episodes]
    assert len({lines for _, lines in as_played}) > 1
    assert log_likelihoods(stage, as_played) == pytest.approx(sampled, abs=1e-3)
    assert log_likelihoods(stage, [(one, ["blue"]) for one in episodes]) != pytest.approx(sampled, abs=1e-3)


def test_a_step_measures_with_the_other_kinds_lines_in_place_and_validation_is_shown_every_skill(policy):
    stage, slim = stage_with_slim(policy)
    score, scored = stage.learner.score, []
    stage.learner.score = lambda rows: scored.extend(rows) or score(rows)
    assert run_step([stage], 0)["episodes"] == 24
    assert {"hint open door" in policy.codec.decode(row.tokens) for row in scored} == {True}
    assert [tally.episodes for tally in slim.withholding.findings.skills.values()] == [24, 24]
    assert stage.skills_for(stage.env.tasks("validation")[0]) == ("open door", "read note", "red")
