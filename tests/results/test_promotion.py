import numpy as np
import pytest

from benchmarks.promotion import trial
from ratchet.common.errors import RatchetError
from ratchet.probes.readings import ProbeReading
from ratchet.results.falls import item_scores
from ratchet.results.promotion import Bar, promotion_verdict, shared_level, stand_against

BAR = Bar("old", "version 1", 0.05)


def wins(first, last, tasks=100):
    return {str(task): float(first <= task < last) for task in range(tasks)}


@pytest.mark.parametrize(
    ("old", "new", "promoted", "finding"),
    [
        (wins(0, 60), 0.31, True, "new improved (30.0 → 31.0)"),
        (wins(0, 90), 0.30, False, "new did not improve (30.0 → 30.0)"),
        (wins(0, 55), 0.90, True, "old held, at -5.0 ± 5.2 points against version 1 (60.0 → 55.0, n=100)"),
        (wins(0, 52), 0.90, False, "old fell by 8.0 ± 6.1 points against version 1 (60.0 → 52.0, n=100), past the"),
        # The same rate, but with so many tasks turned each way that it says little.
        (wins(20, 72), 0.90, True, "(60.0 → 52.0, n=100), past the tolerance of 5.0 but within noise"),
    ],
)
def test_the_new_environment_must_improve_and_no_earlier_one_fall(old, new, promoted, finding):
    standing = stand_against(BAR, [(wins(0, 60), old)], 0.95)
    verdict = promotion_verdict({"new": (0.3, new)}, "version 2", [standing])
    assert verdict.promoted == promoted
    assert finding in verdict.reason


def test_tasks_are_played_again_only_while_a_fall_is_in_doubt():
    doubtful = [(wins(0, 60), wins(20, 72)), (wins(20, 80), wins(0, 44)), None]
    standing = stand_against(BAR, doubtful, 0.95)
    assert standing.has_fallen
    assert "fell by 12.0 ± " in str(standing)
    assert "played 2 times" in str(standing)
    assert stand_against(BAR, [(wins(0, 60), wins(20, 78)), None], 0.95).plays == 1


def test_the_best_of_many_champions_is_given_a_wider_margin():
    play = [(wins(0, 60), wins(0, 53))]
    assert [stand_against(BAR, play, shared_level(count)).has_fallen for count in (1, 20)] == [True, False]


def test_only_tasks_that_both_agents_finished_count():
    standing = stand_against(BAR, [({"a": 1, "b": 0, "c": 1}, {"a": 1, "b": 0, "d": 0})], 0.95)
    assert (standing.before, standing.change.mean, standing.change.tasks) == (0.5, 0, 2)
    with pytest.raises(RatchetError, match="No task of old"):
        stand_against(BAR, [({"a": 1}, {"b": 1})], 0.95)


def test_a_loss_falls_by_rising_and_weighs_every_token_alike():
    before, after = (
        item_scores(ProbeReading(measure="loss", items={str(n): (loss[n % 2], 1 + 2 * (n % 2)) for n in range(40)}))
        for loss in ((1, 7), (1, 9))
    )
    bar = Bar("loss on manual", "version 1", 0.2, "loss")
    assert str(stand_against(bar, [(before, after)], 0.95)).startswith("loss on manual worsened by 0.50 ± 0.18 nats")
    assert "held, at -0.50 ± 0.18 nats against version 1 (2.50 → 2.00" in str(
        stand_against(bar, [(after, before)], 0.95)
    )


@pytest.mark.parametrize(("losses", "least", "most"), [([0] * 6, 0, 0.05), ([0, 0.03, 0.06, 0.09, 0.12, 0.15], 0.9, 1)])
def test_noise_is_seldom_refused_and_a_slow_slide_nearly_always(losses, least, most):
    random = np.random.default_rng(0)
    assert least <= np.mean([trial(random, 200, losses, 1, 3)[0] for _ in range(100)]) <= most
