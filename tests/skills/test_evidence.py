import pytest

from ratchet.skills.bank import Measurement
from ratchet.skills.evidence import Evidence, RuleSettings, verdict

CONFIDENCE, PAPER = RuleSettings(), RuleSettings(rule="paper")


def audits(*helped_and_harmed):
    return [Measurement(pairs=32, wins=16, helped=helped, harmed=harmed) for helped, harmed in helped_and_harmed]


def decide(measurements, rule, exposure=100):
    return verdict(Evidence.of(measurements, rule), exposure, rule)[0]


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
        (audits((0, 9), (0, 9)), "hold", "hold"),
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
