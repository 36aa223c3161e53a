import pytest
from optuna.trial import TrialState

from ratchet.config.loading import load_layer
from ratchet.config.operations import Range, SweepSettings
from ratchet.config.space import ANNEAL, DELTA, Space
from ratchet.errors import RatchetError
from ratchet.tasks.search import Search, scores
from tests.helpers import door_stages


def space_of(workspace, *settings):
    return Space(workspace.root, load_layer(workspace.root, "laptop", settings))


def search_in(folder, space):
    folder.mkdir(exist_ok=True)
    return Search(folder, space)


def play(search, count=100, outcome=lambda point: (point[DELTA], 0.0)):
    for _ in range(count):
        with search.claimed() as trial:
            if trial is None:
                break
            acc, forgetting = outcome(trial.params)
            search.complete(trial, {"objective": acc - forgetting, "acc": acc, "forgetting": forgetting})
    return [trial.params for trial in search.finished()]


def test_by_default_delta_takes_only_the_values_that_differ(workspace):
    space = space_of(workspace, "train.steps=50")
    assert space.dimensions == {DELTA: (0, 0.25, 0.5, 0.75), ANNEAL: Range(low=10, high=200, log=True)}
    assert len(space_of(workspace, "train.group_size=8").dimensions[DELTA]) == 8


def test_trials_never_see_test_tasks(workspace):
    assert space_of(workspace, "evaluation.split=test").config({DELTA: 0.5}).evaluation.split == "validation"


def test_equal_settings_get_one_trial_even_if_the_user_lists_them(workspace, tmp_path):
    space = space_of(workspace, f"sweep.space={{{DELTA}: [0, 0.1, 0.2, 0.25, 0.3, 0.5]}}")
    assert sorted(int(4 * point[DELTA]) for point in play(search_in(tmp_path, space))) == [0, 1, 2]


def test_any_key_is_searched_in_its_own_type(workspace, tmp_path):
    written = "{train.steps: {low: 1, high: 9}, train.temperature: {low: 1, high: 2}, prompt.wording: [brief, full]}"
    points = play(search_in(tmp_path, space_of(workspace, f"sweep.space={written}")), outcome=lambda point: (0, 0))
    assert {tuple(map(type, point.values())) for point in points} == {(int, float, str)}
    assert len(points) == 12


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"sweep.space={{{DELTA}: [0, 0.1]}}", "steps of 1/group_size"),
        ("sweep.space={evaluation.temperature: [0, 1]}", "cannot search"),
        ("sweep.space={train.steps: {low: 0, high: 5}}", "In sweep.space"),
        ("sweep.space={train.steps: {low: 5, high: 5}}", "low must be below high"),
        ("method.supervision.kind=none", "No stage uses TSRL"),
    ],
)
def test_a_space_that_makes_no_sense_is_refused(workspace, setting, message):
    with pytest.raises(RatchetError, match=message):
        space_of(workspace, setting)


def test_a_lost_trial_is_run_and_the_rest_are_those_of_an_unbroken_sweep(workspace, tmp_path):
    space = space_of(workspace, "sweep.trials=8")
    broken = search_in(tmp_path / "broken", space)
    play(broken, 2)
    with pytest.raises(KeyboardInterrupt), broken.claimed():
        raise KeyboardInterrupt
    points = play(search_in(tmp_path / "broken", space))
    assert points == play(search_in(tmp_path / "unbroken", space))
    assert len({tuple(point.values()) for point in points}) == 8


def test_a_trial_in_progress_is_not_given_out_twice(workspace, tmp_path):
    space = space_of(workspace, "sweep.trials=2")
    one, other, third = (search_in(tmp_path, space) for _ in range(3))
    with one.claimed() as first, other.claimed() as second, third.claimed() as none:
        assert (first.number, second.number, none) == (0, 1, None)


def test_a_trial_below_the_median_is_pruned_but_not_after_its_last_stage(workspace, tmp_path):
    search = search_in(tmp_path, space_of(workspace, door_stages("a", "b")))
    for value in (0.4, 0.5, 0.6):
        with search.claimed() as trial:
            assert not any(search.should_prune(trial, done, value) for done in (1, 2))
            search.complete(trial, {"objective": value})
    for value, pruned in ((0.45, True), (0.55, False)):
        with search.claimed() as trial:
            assert (search.should_prune(trial, 1, value), search.should_prune(trial, 2, 0)) == (pruned, False)
            search.abandon(trial, TrialState.PRUNED, "")


def test_the_pareto_front_holds_what_nothing_beats_on_both(workspace, tmp_path):
    outcomes = {0: (0.5, 0.0), 0.25: (0.8, 0.1), 0.5: (0.7, 0.2), 0.75: (0.9, 0.5)}
    space = space_of(workspace, "sweep.objective=pareto", f"sweep.space={{{DELTA}: {{low: 0, high: 0.9}}}}")
    play(search := search_in(tmp_path, space), outcome=lambda point: outcomes[point[DELTA]])
    assert [trial.params[DELTA] for trial in search.best()] == [0.25, 0, 0.75]


def test_the_weighted_sum():
    scored = scores(SweepSettings(retention_weight=2), [[0, 0], [0.8, 0], [0.6, 1]], [[0], [1]])
    assert scored == pytest.approx({"acc": 0.8, "forgetting": 0.2, "objective": 0.4})
