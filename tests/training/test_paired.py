import math
import random

import pytest
from scipy import stats

from ratchet.training.paired import paired_change


def test_the_margin_is_students_on_the_tasks_that_both_sides_have():
    draw = random.Random(0)
    before = {str(task): draw.random() for task in range(400)}
    after = {task: value + draw.gauss(-0.1, 0.3) for task, value in before.items()}
    interval = stats.ttest_rel(list(after.values()), list(before.values())).confidence_interval()
    change = paired_change(before | {"lost": 1.0}, after | {"new": 0.0})
    assert (change.mean - change.margin, change.mean + change.margin) == pytest.approx(interval, abs=1e-3)
    assert change.is_fall(tolerance=0.05)
    assert not change.is_fall(tolerance=0.2)


def test_a_few_tasks_prove_no_fall():
    assert paired_change({"a": 1}, {"a": 0}).margin == math.inf
    assert not paired_change(dict.fromkeys("abc", 1.0), dict.fromkeys("abc", 0.0)).is_fall()
    assert paired_change(dict.fromkeys("abcdefgh", 1.0), dict.fromkeys("abcdefgh", 0.0)).is_fall()
