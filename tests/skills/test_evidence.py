import pytest

from ratchet.skills.bank import Measurement
from ratchet.skills.evidence import Evidence, RuleSettings, verdict

CONFIDENCE, PAPER = RuleSettings(), RuleSettings(rule="paper")


def audits(*helped_and_harmed, wins=16):
    return [Measurement(pairs=32, wins=wins, helped=up, harmed=down).estimate for up, down in helped_and_harmed]


def decide(measurements, rule, exposure=100, tokens=0):
    return verdict(Evidence.of(measurements, rule), exposure, tokens, rule)[0]


def test_the_average_is_the_papers_with_its_bias_corrected():
    assert Evidence.of(audits((8, 0)), PAPER).contribution == 0.25
    biased = 0.9 * (0.1 * 0.25) + 0.1 * -0.125
    assert Evidence.of(audits((8, 0), (0, 4)), PAPER).contribution == pytest.approx(biased / (1 - 0.9**2))


def test_the_bounds_against_numbers_worked_by_hand():
    # Variances (6 + 2 + 1 − 0.5) / 1024 and (4 + 4 + 1) / 1024, at weights 0.9 and 1.
    evidence = Evidence.of(audits((6, 2), (4, 4)), RuleSettings(confidence=0.95))
    assert (evidence.low, evidence.contribution, evidence.high) == pytest.approx((-0.0486, 0.0592, 0.1670), abs=1e-4)


@pytest.mark.parametrize(
    ("measurements", "paper", "confidence"),
    [
        (audits((1, 0)), "retain", "retain"),
        (audits((0, 9), (0, 9)), "hold", "retire"),
        (audits((0, 9), (0, 9), (0, 9)), "retire", "retire"),
        (audits((5, 6), (5, 6), (5, 6)), "retire", "hold"),
        (audits((5, 6), (7, 5), (5, 7), (5, 6)), "hold", "hold"),
        (audits(*[(0, 0)] * 3), "retire", "hold"),
        (audits(*[(0, 0)] * 5), "retire", "retire"),
    ],
)
def test_the_two_rules(measurements, paper, confidence):
    assert (decide(measurements, PAPER), decide(measurements, CONFIDENCE)) == (paper, confidence)


@pytest.mark.parametrize("rule", [PAPER, CONFIDENCE])
def test_a_skill_that_was_hardly_shown_is_not_retired(rule):
    harmful = audits(*[(0, 9)] * 3)
    assert (decide(harmful, rule, exposure=29), decide(harmful, rule, exposure=30)) == ("hold", "retire")


@pytest.mark.parametrize(("tokens", "decision"), [(10, "retain"), (100, "hold"), (4000, "hold")])
def test_a_skill_must_pay_for_its_tokens_except_under_the_papers_rule(tokens, decision):
    adds_three_points = audits(*[(2, 0), (1, 0), (1, 0), (1, 0)] * 2)
    assert decide(adds_three_points, CONFIDENCE, tokens=tokens) == decision
    assert decide(adds_three_points, PAPER, tokens=tokens) == "retain"
    adds_one_point = audits(*[(1, 0), (0, 0), (0, 0)] * 4)
    assert decide(adds_one_point, CONFIDENCE, tokens=tokens) == ("hold" if tokens == 10 else "retire")


def test_only_the_papers_rule_weighs_a_small_audit_like_a_large_one():
    found = [Measurement(pairs=pairs, wins=2, helped=helped, harmed=0).estimate for pairs, helped in ((4, 2), (36, 0))]
    means = [Evidence.of(found, RuleSettings(rule=rule, decay=1)).contribution for rule in ("paper", "confidence")]
    assert means == pytest.approx([0.25, 0.05])


def test_a_policy_that_never_wins_retires_nothing():
    assert decide(audits(*[(0, 0)] * 50, wins=0), CONFIDENCE, tokens=100) == "hold"
