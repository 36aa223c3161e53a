import json
import random
from itertools import product

import optuna
import pytest
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_layer
from ratchet.config.operations import Range, SweepSettings
from ratchet.config.space import Space
from ratchet.tasks.experiments.best_settings import latest_best_settings
from ratchet.tasks.experiments.search import JOURNAL, Search, scores
from ratchet.tasks.experiments.sweep import Sweep
from tests.helpers import door_stages

DELTA, ANNEAL = "method.supervision.delta", "method.supervision.anneal_steps"
TWO_STAGES = [[0], [1]]
FELL = ["loss on text went from 3.00 to 9.00"]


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
            acc, retained, *lost = outcome(trial.params)
            search.complete(trial, {"objective": (acc + retained) / 2, "acc": acc, "retained": retained}, lost)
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
        (f"sweep.space={{{DELTA}: [0, 0.1]}}", "changes only at 0, 0.25, 0.5, 0.75, 1"),
        ("sweep.space={evaluation.temperature: [0, 1]}", "cannot search"),
        ("sweep.space={train.steps: {low: 0, high: 5}}", "In sweep.space"),
        ("sweep.space={train.steps: {low: 5, high: 5}}", "low must be below high"),
        ("method.supervision.kind=none", "nothing that is searched by default"),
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
    outcomes = {0: (0.5, 0.9), 0.25: (0.8, 0.7), 0.5: (0.7, 0.6), 0.75: (0.9, 0.2)}
    space = space_of(workspace, "sweep.objective=pareto", f"sweep.space={{{DELTA}: {{low: 0, high: 0.9}}}}")
    play(search := search_in(tmp_path, space), outcome=lambda point: outcomes[point[DELTA]])
    assert [trial.params[DELTA] for trial in search.best()] == [0.25, 0, 0.75]


def test_the_objective_is_a_weighted_mean():
    scored = scores(SweepSettings(retention_weight=3), [[0, 0], [0.8, 0], [0.6, 1]], TWO_STAGES)
    assert scored == pytest.approx({"acc": 0.8, "retained": 0.6, "forgetting": 0.2, "objective": 0.65})


@pytest.mark.parametrize("trained", [[[0]], TWO_STAGES, [[0], [1], [2]], [[0], [1], [0]], [[0, 1], [2], [1, 2]]])
@pytest.mark.parametrize("weight", [0, 1, 7.5])
def test_no_lower_success_raises_what_ranks_or_prunes_a_trial_after_any_stage(trained, weight):
    draw, settings = random.Random(0), SweepSettings(retention_weight=weight)
    for _, done in product(range(20), range(1, len(trained) + 1)):
        success = [[draw.random() for _ in range(3)] for _ in range(done + 1)]
        before = scores(settings, success, trained[:done])
        for row, column in product(range(done + 1), range(3)):
            lower = [list(cells) for cells in success]
            lower[row][column] *= draw.random()
            after = scores(settings, lower, trained[:done])
            assert [name for name in ("objective", "acc", "retained") if after[name] > before[name]] == []


def test_of_two_trials_with_the_same_acc_the_one_that_forgot_less_wins():
    kept, forgot = ([[0, 0], [0.75, 0], final] for final in ([0.75, 0.5], [0.25, 1]))
    assert (
        scores(SweepSettings(), kept, TWO_STAGES)["objective"]
        > scores(SweepSettings(), forgot, TWO_STAGES)["objective"]
    )


def finish(search, first, final, lost=()):
    """Takes one trial through two stages as a sweep does, and returns whether it was pruned."""
    success = [[0, 0], [first, 0], final]
    with search.claimed() as trial:
        for done in (1, 2):
            so_far = scores(SweepSettings(), success[: done + 1], TWO_STAGES[:done])
            if search.should_prune(trial, done, so_far["objective"]):
                search.abandon(trial, TrialState.PRUNED, "")
                return True
        search.complete(trial, scores(SweepSettings(), success, TWO_STAGES, lost), lost)
    return False


@pytest.mark.parametrize("objective", ["weighted", "pareto"])
def test_a_trial_that_learned_nothing_and_so_forgot_nothing_is_not_among_the_best(workspace, tmp_path, objective):
    search = search_in(tmp_path, space_of(workspace, door_stages("a", "b"), f"sweep.objective={objective}"))
    finish(search, 0, [0.3, 0.5])
    finish(search, 0.9, [0.5, 0.5])
    assert [trial.number for trial in search.best()] == [1]


@pytest.mark.parametrize("objective", ["weighted", "pareto"])
def test_trials_that_lost_abilities_neither_beat_nor_prune_one_that_kept_them(workspace, tmp_path, objective):
    search = search_in(tmp_path, space_of(workspace, door_stages("a", "b"), f"sweep.objective={objective}"))
    for success in (0.8, 1, 0.9):
        finish(search, success, [success, success], FELL)
    assert [trial.number for trial in search.best()] == [1]
    assert not finish(search, 0, [0, 0])
    assert [trial.number for trial in search.best()] == [3]


def stored_by_the_first_release(folder, directions, trials):
    storage = JournalStorage(JournalFileBackend(str(folder / JOURNAL)))
    study = optuna.create_study(storage=storage, study_name="sweep", directions=directions)
    distributions = {DELTA: CategoricalDistribution((0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875))}
    for number, (state, by_stage) in enumerate(trials):
        is_complete = state == TrialState.COMPLETE
        trial = optuna.trial.create_trial(
            state=state,
            values=[by_stage[-1]] * len(directions) if is_complete else None,
            params={DELTA: number / 8},
            distributions=distributions,
            intermediate_values=dict(enumerate(by_stage, start=1)),
            user_attrs={"scores": {"objective": by_stage[-1]}} if is_complete else {"reason": "It could not train."},
        )
        study.add_trial(trial)
    return study


@pytest.mark.parametrize(
    ("objective", "directions"), [("weighted", ["maximize"]), ("pareto", ["maximize", "minimize"])]
)
def test_a_sweep_of_the_earlier_objective_is_scored_again_before_it_grows(workspace, tmp_path, objective, directions):
    settings = (f"sweep={{objective: {objective}, space: {{{DELTA}: {{low: 0, high: 0.9}}}}}}", "train.group_size=8")
    space = space_of(workspace, door_stages("a", "b"), *settings)
    complete = [(TrialState.COMPLETE, [0.5, value]) for value in (0.5, 0.5, 0.5, 1.4)]
    old = stored_by_the_first_release(
        tmp_path, directions, [*complete, (TrialState.PRUNED, [0.1]), (TrialState.FAIL, [])]
    )
    before = old.trials
    assert search_in(tmp_path, space).best()[0].number == 3

    # Each has a new Search, as after a kill. The fourth is below the median, but to prune it would save no training.
    pruned = [finish(search_in(tmp_path, space), first, [first, 0.5]) for first in (0.5, 0.5, 0.5, 0.1, 0.9, 0.6)]

    search = search_in(tmp_path, space)
    assert (any(pruned), search.best()[0].number, search.reopen_outdated_trials()) == (False, 4, 0)
    assert [trial.params[DELTA] for trial in search.finished()][:6] == [number / 8 for number in range(6)]
    assert (search.finished()[5].state, search.finished()[6].params[DELTA] > 5 / 8) == (TrialState.FAIL, True)
    assert old.trials == before


@pytest.mark.parametrize(
    ("own", "space", "key"),
    [
        ({"method": {"supervision": {"delta": 0.25}}}, {}, DELTA),
        ({"method": {"supervision": {"delta": 0}}}, {DELTA: [0, 0.5]}, DELTA),
        ({"method": {"supervision": {"anneal_steps": None}}}, {}, ANNEAL),
        ({"train": {"learning_rate": 0.1}}, {"train.learning_rate": [0.01]}, "train.learning_rate"),
        (
            {"method": {"backbone": {"kind": "dapo"}}},
            {"method.backbone.kind": ["grpo", "gigpo"]},
            "method.backbone.kind",
        ),
    ],
)
def test_a_stage_that_would_escape_the_sweep_is_named(workspace, own, space, key):
    stages = json.loads(door_stages("a", "b").partition("=")[2])
    with pytest.raises(RatchetError, match=rf"the stage b would keep its own value.* name stages\.1\.{key} in"):
        space_of(workspace, f"stages={json.dumps([stages[0], stages[1] | own])}", f"sweep.space={json.dumps(space)}")


def test_a_stages_own_value_is_swept_or_held_where_the_space_names_it(workspace):
    own = f"stages.1.{DELTA}"
    space = space_of(
        workspace, door_stages("a", "b"), f"{own}=0.25", f"sweep.space={{{DELTA}: [0, 0.5], {own}: [0.75]}}"
    )
    assert [stage.method.supervision.delta for stage in space.config({DELTA: 0.5, own: 0.75}).stages] == [0.5, 0.75]


def test_a_stage_that_lacks_the_swept_setting_is_no_obstacle(workspace):
    space = space_of(workspace, door_stages("a", "b"), "stages.0.method.supervision.kind=none")
    assert space.config({DELTA: 0.75}).stages[1].method.supervision.delta == 0.75


def test_an_extended_sweep_adds_trials_each_time_and_a_plain_one_does_not(workspace, tmp_path):
    sweep = Sweep(workspace.root, load_layer(workspace.root, "laptop", ["sweep.trials=2"]), tmp_path, "")
    first = play(Search(tmp_path, sweep.extended().space()))
    second = play(Search(tmp_path, sweep.extended().space()))
    assert (len(first), second[:2], len({tuple(point.values()) for point in second})) == (2, first, 4)
    assert play(Search(tmp_path, sweep.space())) == second


def test_the_latest_best_settings_are_of_the_sweep_in_which_a_trial_finished_last(workspace):
    (runs := workspace.root / "runs").mkdir(exist_ok=True)
    assert latest_best_settings(workspace) == []
    deltas = space_of(workspace, f"sweep.space={{{DELTA}: [0, 0.25, 0.5]}}")
    rates = space_of(workspace, "sweep.space={train.learning_rate: [1.0e-5, 1.0e-6], prompt.wording: [full]}")
    with (first := search_in(runs / "b", deltas)).claimed():
        assert latest_best_settings(workspace) == []
    [point] = play(first, 1)
    assert latest_best_settings(workspace) == [f"{DELTA}={point[DELTA]}"]

    play(search_in(runs / "a", rates), outcome=lambda point: (point["train.learning_rate"], 0.0))
    with (failing := search_in(runs / "c", deltas)).claimed() as trial:
        failing.abandon(trial, TrialState.FAIL, "it cannot train")
    search_in(runs / "b", deltas)
    taken = space_of(workspace, *latest_best_settings(workspace)).base
    assert (taken.stages[0].train.learning_rate, taken.prompt.wording) == (1e-5, "full")

    play(first)
    assert latest_best_settings(workspace) == [f"{DELTA}=0.5"]
    (runs / "a" / JOURNAL).write_text("half a line\n" * 2)
    with pytest.raises(RatchetError, match=f"a/{JOURNAL} is damaged"):
        latest_best_settings(workspace)
