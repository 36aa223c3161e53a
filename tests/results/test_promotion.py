import pytest

from ratchet.results.promotion import promotion_verdict


@pytest.mark.parametrize(
    ("old", "new", "promoted", "finding"),
    [
        (0.60, 0.31, True, "new improved (30.0 → 31.0)"),
        (0.55, 0.90, True, "old did not fall past 5 points (60.0 → 55.0)"),
        (0.54, 0.90, False, "old fell past 5 points (60.0 → 54.0)"),
        (0.90, 0.30, False, "new did not improve (30.0 → 30.0)"),
    ],
)
def test_the_new_environment_must_improve_and_no_earlier_one_fall(old, new, promoted, finding):
    verdict = promotion_verdict(["new"], {"old": old, "new": new}, {"old": 0.6, "new": 0.3}, "version 1", 0.05)
    assert verdict.promoted == promoted
    assert finding in verdict.reason
