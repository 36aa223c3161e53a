"""What holds of any bank under any policy, on seeded random banks, settings and outcomes."""

import random

import pytest

from ratchet.methods.skills.slim import SlimSettings
from ratchet.skills.audit import AuditRound
from ratchet.skills.formats import read_bank
from ratchet.skills.library import StagePosition
from ratchet.storage.files import write_json
from tests.skills.planted_world import PlantedWorld, planted_library, scripted_policy
from tests.skills.planting import give_experience

TYPES = ("one", "two", "three")


def lived(seed):
    draw = random.Random(seed)
    types = {f"s{number}": draw.choice([*TYPES, "general", "any"]) for number in range(draw.randint(1, 7))}
    library = planted_library(types, PlantedWorld({name: draw.randint(1, 12) for name in TYPES}))
    settings = SlimSettings(
        rule=draw.choice(["paper", "confidence"]),
        ablation=draw.choice(["none", "none", "none", "no_retire", "no_expand", "random_audit", "fixed_size"]),
        estimator=draw.choice(["withholding", "leave_one_out"]),
        patience=draw.randint(1, 3),
        min_exposure=draw.choice([0, 20]),
    )
    for stage in ("first", "second"):
        kind, worth = settings.build_with(library), {name: draw.uniform(-0.6, 0.6) for name in types}
        for name in TYPES:
            give_experience(kind, name, [skill for skill in types if types[skill] == name])
        play = scripted_policy(seed, lambda shown, worth=worth: 0.4 + sum(worth.get(line, 0) for line in shown))
        for step in range(1, 6):
            # Now and then the environment breaks down.
            kind.audit(
                AuditRound(
                    lambda env, plays, play=play: [one if draw.random() > 0.05 else None for one in play(env, plays)],
                    StagePosition(seed, stage, step),
                    len,
                )
            )
    return settings, types, library


@pytest.fixture(scope="module")
def lives():
    return {seed: lived(seed) for seed in range(40)}


def test_the_lives_reach_every_decision(lives):
    decisions = [decision for _, _, library in lives.values() for decision in library.decisions]
    assert {decision.op for decision in decisions} == {"retain", "hold", "retire", "expand"}
    assert any(decision.revived for decision in decisions)


def test_the_log_alone_gives_the_bank(lives):
    for seed, (_, types, library) in lives.items():
        active = dict.fromkeys(types, True)
        for decision in library.decisions:
            assert decision.reason, seed
            assert (decision.skill in active) == (decision.op != "expand"), seed
            if decision.op == "retire" or decision.revived:
                assert active[decision.skill] != decision.revived, seed
            if decision.op in ("expand", "retire") or decision.revived:
                active[decision.skill] = decision.op != "retire"
        assert [(skill.id, skill.active) for skill in library.bank.skills] == list(active.items()), seed
        for skill in library.bank.skills:
            assert skill.history == [one for one in library.decisions if one.skill == skill.id], seed


def test_no_skill_is_retired_early_or_revived_in_the_stage_that_retired_it(lives):
    for seed, (settings, _, library) in lives.items():
        for skill in library.bank.skills:
            audits, retired_in = 0, None
            for decision in skill.history:
                audits += bool(decision.measurement)
                assert decision.stage != retired_in, seed
                if decision.op == "retire":
                    retired_in = decision.stage
                    if settings.ablation not in ("random_audit", "fixed_size") and not skill.is_unproven:
                        assert audits >= settings.patience or decision.reason.endswith("it does harm."), seed
                        assert decision.exposure >= settings.min_exposure, seed
                        assert decision.contribution < settings.keep, seed
            exposures = [decision.exposure for decision in skill.history]
            assert exposures == sorted(exposures), seed


def test_an_ablation_never_does_what_it_leaves_out(lives):
    for seed, (settings, _, library) in lives.items():
        operations = [decision.op for decision in library.decisions]
        assert settings.ablation.removeprefix("no_") not in operations, seed
        assert settings.ablation != "fixed_size" or operations.count("retire") == operations.count("expand"), seed


def test_a_life_repeats_and_its_bank_reads_back_the_same(lives, tmp_path):
    for seed, (_, _, library) in lives.items():
        write_json(tmp_path / "skills.json", library.bank)
        assert read_bank(tmp_path / "skills.json") == library.bank, seed
    assert lived(0)[2].bank == lives[0][2].bank
