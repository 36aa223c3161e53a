import re
from dataclasses import replace
from itertools import product
from statistics import fmean

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from ratchet.common.errors import RatchetError
from ratchet.config.layers import flatten, overlay, read_settings
from ratchet.config.loading import PARAMS_TEMPLATE, profile_file, resolve
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import FORGETTING, Difference, compare
from ratchet.results.intervals import Variance
from ratchet.results.measured import Arm
from ratchet.results.power import seeds_needed
from ratchet.storage.store import identity
from study import plan, tables
from study.claims import BOUNDED, CLAIMS, REVERSED, SHOWN, SIZES, SMALL_CLAIMS, Claim, findings, judge, seeds_to_decide
from study.evidence import TURNS, Experiment, holm, p_value, with_enough_seeds
from study.page import PAGE, PLOT, experiments_of, page_folder, page_text, write_page
from study.records import COMMITTED, Record, Results
from tests.helpers import REPOSITORY
from tests.results.measured_runs import write_run

BATCH = plan.Batch("b", "test", {"forgets": {"train": {"steps": 2}}, "keeps": {}}, (0,), {})


@pytest.fixture(scope="module")
def experiments():
    return experiments_of(Results(COMMITTED))


def over_seeds(*changes):
    return Difference("arm", FORGETTING, 0.0, np.mean(changes), Variance.over_seeds(np.array(changes)), len(changes), 0)


def judged(*changes, untested=0):
    """Each claim is that a method forgets less, and has these differences over its seeds."""
    claims = [Claim(str(number), "chain", "a", "b", FORGETTING, direction=-1) for number in range(len(changes))]
    return judge({claim: over_seeds(*own) for claim, own in zip(claims, changes, strict=True)}, untested)


def kept_run(workspace, results, arm, *rows):
    write_run(workspace.root, arm, *rows)
    results.keep(BATCH, arm, 0, workspace.root / "runs" / arm)
    return Arm(arm, [results.get(BATCH, arm, 0).measured()])


def changed_since(record, layer, root):
    now, then = flatten(identity(resolve(layer, root))), flatten(record.identity)
    # A run records the revision that the hub gave it, which the plan does not name.
    then["model.name"] = then["model.name"].partition("@")[0]
    return [key for key in now.keys() & then.keys() if now[key] != then[key]]


def test_records_compare_as_their_runs_do_with_a_task_lost(workspace, tmp_path):
    results, none = Results(tmp_path / "results"), "0" * 12
    arms = [
        kept_run(workspace, results, "forgets", (none, none), ("1" * 12, none), ("1-0010001100", "101101110100")),
        kept_run(workspace, results, "keeps", (none, none), ("1" * 12, none), ("111011101101", "001101010110")),
    ]
    assert compare(arms).differences == compare(find_arms(["forgets", "keeps"], workspace.root)).differences
    assert results.missing(BATCH) == []

    changed = replace(BATCH, arms=BATCH.arms | {"keeps": {"train": {"steps": 3}}})
    assert results.missing(changed) == [("keeps", 0)]
    with pytest.raises(RatchetError, match=r"keeps-seed0\.json is missing, or has other settings"):
        results.get(changed, "keeps", 0)


@pytest.mark.parametrize("changes", [(0.1, 0.12, 0.15), (-0.1, 0.02, 0.03), (0.1, -0.1, 0.0)])
def test_over_seeds_alone_the_p_value_is_students(changes):
    assert p_value(over_seeds(*changes)) == pytest.approx(ttest_1samp(changes, 0).pvalue)


def test_holms_correction_keeps_the_order_and_stops_at_one():
    assert holm([0.04, 0.01, 0.03, 0.7, 0.6]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])


def test_a_claim_is_shown_or_reversed_or_bounded_at_the_level_where_holm_stopped():
    spread = np.tile([-0.02, 0.02], 4)
    found = judged(spread - 0.1, spread + 0.1, spread - 0.02, spread + 0.01)
    assert [one.verdict for one in found] == [SHOWN, REVERSED, BOUNDED, BOUNDED]
    # Two claims are left, so their intervals are at 97.5%.
    ends = [ttest_1samp(gain + spread, 0).confidence_interval(0.975).high for gain in (0.02, -0.01)]
    assert [one.bound for one in found[2:]] == pytest.approx(ends)
    assert [tables.verdict(one) for one in found[1:3]] == ["**reversed**", "bounded: any gain is under 4.2 points"]


def test_a_claim_that_would_be_shown_alone_must_allow_for_those_still_to_be_tested():
    changes = np.tile([-0.04, 0], 4)
    assert [judged(changes, untested=count)[0].verdict for count in (0, 7)] == [SHOWN, BOUNDED]


@pytest.mark.slow
@pytest.mark.parametrize("gains", [[0] * 8, [0.1] * 4 + [0, 0, 0.01, -0.01], [0.02] * 8])
def test_about_one_study_in_twenty_at_most_has_any_wrong_verdict_among_eight(gains):
    def is_wrong(one, gain):
        assert one.bound is None or one.bound >= 0
        return gain > one.bound if one.verdict == BOUNDED else gain <= 0 if one.verdict == SHOWN else gain >= 0

    studies = np.random.default_rng(0).normal(-np.array(gains)[:, None], 0.03, (200, 8, 8))
    assert np.mean([any(map(is_wrong, judged(*study), gains)) for study in studies]) < 0.08


def test_every_claim_compares_two_arms_of_an_experiment_and_is_tested_once_that_has_finished(experiments):
    assert len(CLAIMS) <= 8
    assert {one.experiment for one in (*CLAIMS, *SMALL_CLAIMS)} == set(plan.EXPERIMENTS)
    for claims in (CLAIMS, SMALL_CLAIMS):
        assert all({one.arm, one.against} <= set(plan.EXPERIMENTS[one.experiment].arms) for one in claims)
        tested = [one.claim for one in findings(claims, experiments)]
        assert tested == [one for one in claims if one.experiment in experiments]


def test_an_experiment_is_read_once_all_its_arms_have_eight_seeds(workspace, tmp_path):
    results, batch = Results(tmp_path / "results"), replace(BATCH, seeds=tuple(range(10)))
    write_run(workspace.root, "run", ["01"], ["11"])

    def seeds_read_with(*runs):
        for arm, seed in runs:
            results.keep(batch, arm, seed, workspace.root / "runs/run")
        return [one.seeds for one in with_enough_seeds(results, {"b": batch}).values()]

    assert seeds_read_with(*product(batch.arms, range(7)), ("keeps", 8), ("keeps", 9)) == []
    assert seeds_read_with(("forgets", 9)) == [8]


def test_turns_are_compared_on_the_tasks_that_both_methods_won():
    def arm(*seeds):
        return [Record.model_construct(turns_to_win={"alfworld": turns}) for turns in seeds]

    records = {"few": arm([4, None, 6], [4, None, None]), "many": arm([3, 30, 6], [2, 30, 30])}
    one = Experiment(records).difference("many", "few", TURNS)
    assert (one.baseline, one.change) == (4.5, -1.25)


def test_the_pilot_asks_for_more_seeds_than_one_comparison_would_need():
    on_pilot = over_seeds(0.01, 0.03, 0.04)
    assert seeds_to_decide(on_pilot) > seeds_needed(on_pilot.variance, SIZES[FORGETTING])


def test_the_plan_still_comes_to_the_settings_of_the_committed_runs(tmp_path):
    """A default that has changed since must be pinned in study/plan.py."""
    results, params = Results(COMMITTED), read_settings(PARAMS_TEMPLATE)
    experiments = [plan.experiment(name, results.rates()) for name in plan.EXPERIMENTS]
    for batch in (plan.tuning(), *experiments):
        for arm in batch.arms:
            if record := results.find(batch, arm, batch.seeds[0]):
                assert changed_since(record, overlay(params, record.settings), tmp_path) == [], arm
                assert record.summary.split == ("test" if batch in experiments else "validation")


def test_the_pretrained_arms_differ_from_the_profile_small_only_in_supervision_and_retention(tmp_path):
    batch, params = plan.experiment("small", {}), read_settings(PARAMS_TEMPLATE)

    def resolved(layer):
        return flatten(identity(resolve(overlay(params, layer), tmp_path)))

    small = resolved(overlay(read_settings(profile_file(tmp_path, "small")), plan.OFFICIAL))
    changed = {}
    for arm in batch.arms:
        own = resolved(batch.settings(arm, 0))
        changed[arm] = {key.split(".")[3] for key in own | small if own.get(key) != small.get(key)}
    both = {"supervision", "retention"}
    assert changed == {"guarded": set(), "tsrl": {"retention"}, "sft-grpo": both, "grpo": both}


def test_no_committed_record_is_left_over_from_another_plan():
    results = Results(COMMITTED)
    rates = results.rates()
    batches = [plan.tuning(), *(plan.pilot(name, rates) for name in plan.PILOTED)]
    batches += [plan.experiment(name, rates) for name in plan.EXPERIMENTS]
    runs = [(batch, arm, seed) for batch in batches for arm in batch.arms for seed in batch.seeds]
    assert set(COMMITTED.rglob("*.json")) == {results.file(*run) for run in runs if results.find(*run)}


def test_the_page_is_that_of_the_committed_results(experiments):
    results = Results(COMMITTED)
    assert (page_folder(results) / PAGE).read_text() == page_text(results, experiments), "Run make study-page"


def test_the_readme_quotes_the_committed_page():
    [bullet] = [line for line in (REPOSITORY / "README.md").read_text().split("\n- ") if "[the study]" in line]
    quoted = re.findall(r"[\d.]+ ± \d+\.\d", bullet)
    assert quoted
    assert [figure for figure in quoted if figure not in (COMMITTED.parent / PAGE).read_text()] == []


def test_the_readmes_first_table_is_that_of_the_pretrained_experiment(experiments):
    readme, small = (REPOSITORY / "README.md").read_text(), experiments["small"]
    rows = {row.split(" | ")[0]: row.split(" | ")[1:4] for row in tables.by_environment(small).splitlines()}
    for title, arm in (("Guarded", "guarded"), ("Unguarded", "tsrl")):
        forgetting = tables.figure(fmean(one.summary.forgetting for one in small.records[arm]))
        cells = [title, *rows[f"| {plan.METHODS[arm].title}"], forgetting]
        assert " | ".join(cells) in readme.replace("**", "")


def test_other_results_get_their_own_page_with_what_they_have(tmp_path):
    (tmp_path / "tuning").symlink_to(COMMITTED / "tuning")
    text = write_page(Results(tmp_path)).read_text()
    assert (text.count("not yet run"), "| TRIAGE | " in text) == (len(CLAIMS) + len(SMALL_CLAIMS), True)

    (tmp_path / "chain").symlink_to(COMMITTED / "chain")
    text = write_page(Results(tmp_path)).read_text()
    assert ("| TSRL + live replay |" in text, "## ALFWorld alone" in text) == (True, False)
    assert (tmp_path / PLOT).read_bytes().startswith(b"\x89PNG")
