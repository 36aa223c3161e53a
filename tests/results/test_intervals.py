from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import nct, t

from ratchet.results.intervals import Variance
from ratchet.results.power import has_too_few_tasks, seeds_needed
from tests.results.simulated_studies import LIMITS, Design, designs, false_alarms


def pilot(design, rng):
    return Variance.over_seeds_and_tasks([env[0] for env in design.changes(rng, 1)])


@pytest.mark.parametrize(
    "design",
    [
        Design(1, (100,)),
        Design(3, (100,)),
        Design(3, (50, 100), 2, seed_spread=0.05, task_spread=0.15),
        Design(5, (50,), task_spread=0.15, peaks=2),
        Design(8, (50,), 2),
    ],
    ids=str,
)
def test_equal_methods_are_called_different_about_once_in_twenty(design):
    assert 0.025 <= design.rate_shown(4000) <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2, 3, 5, 8])
def test_the_rate_of_false_alarms_holds_in_every_design(seeds):
    rates = dict(zip(designs(seeds), false_alarms(seeds), strict=True))
    assert {design: rate for design, rate in rates.items() if not 0.025 <= rate <= 0.06} == {}


@pytest.mark.parametrize("name", [name for name in LIMITS if "luck" not in name])
def test_with_little_evidence_an_interval_errs_on_the_wide_side(name):
    assert LIMITS[name].rate_shown(1000) < 0.04


def test_seeds_that_agree_exactly_by_luck_do_not_hide_the_noise_of_their_episodes():
    rng = np.random.default_rng(0)
    changes = rng.permuted(np.tile([1.0] * 22 + [-1.0] * 20 + [0.0] * 58, (3, 1)), axis=1)
    assert Variance.over_seeds_and_tasks([changes]).half_width() > changes.std() / changes.size**0.5 * 0.9


def test_tasks_that_no_method_wins_leave_room_for_a_difference():
    assert Variance.over_seeds_and_tasks([np.zeros((8, 50))]).half_width() > 0.05


def test_a_variance_that_is_well_known_needs_the_seeds_of_students_test():
    def exact_power(seeds):
        return nct.sf(t.ppf(0.975, seeds - 1), seeds - 1, 0.5 * seeds**0.5)

    known = Variance.over_seeds(np.tile([-0.1, 0.1], 5000))
    assert seeds_needed(known, 0.05) == next(seeds for seeds in range(3, 99) if exact_power(seeds) >= 0.8)


def test_the_same_spread_from_fewer_seeds_asks_for_more():
    few = Variance.over_seeds(np.array([-0.05, 0, 0.05]))
    assert seeds_needed(few, 0.05) > seeds_needed(replace(few, seeds=8), 0.05) > seeds_needed(few, 0.2)


def test_studies_that_take_the_advised_seeds_show_the_difference_about_four_times_in_five():
    rng, design = np.random.default_rng(0), Design(5, (100,), seed_spread=0.04)
    advised = [seeds_needed(pilot(design, rng), 0.1) for _ in range(40)]
    powers = {seeds: replace(design, seeds=seeds).rate_shown(200, gain=0.1) for seeds in set(advised)}
    assert 0.75 < np.mean([powers[seeds] for seeds in advised]) < 0.95


def test_no_number_of_seeds_makes_up_for_too_few_tasks():
    rng = np.random.default_rng(0)
    few, many = (pilot(Design(5, (tasks,), 4, task_spread=0.2), rng) for tasks in (30, 1000))
    assert (seeds_needed(few, 0.05), has_too_few_tasks(few, 0.05)) == (None, True)
    assert (seeds_needed(many, 0.05) < 10, has_too_few_tasks(many, 0.05)) == (True, False)
