import csv
import io
import json
import re

import pytest
from scipy.stats import binomtest

from ratchet.cli.compare import compare_runs
from ratchet.common.errors import RatchetError
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import UNCLEAR, compare
from ratchet.results.comparison_formats import as_csv, as_html, as_json, as_latex, as_markdown
from ratchet.results.history import write_history
from ratchet.results.intervals import success_interval
from tests.results.measured_runs import STEP, write_run

NONE, HALF, ALL = "0" * 40, "10" * 20, "1" * 40


def compared(workspace, *names):
    return compare(find_arms(names, workspace.root))


def by_measure(comparison):
    return {one.measure: one for one in comparison.differences}


@pytest.fixture
def chains(workspace):
    write_run(workspace.root, "forgets", (NONE, NONE), (ALL, NONE), (HALF, HALF))
    write_run(workspace.root, "keeps", (NONE, NONE), (ALL, NONE), (ALL, HALF))
    return workspace


@pytest.mark.parametrize(("wins", "tasks"), [(0, 8), (3, 8), (8, 8), (181, 274)])
def test_a_success_rate_has_wilsons_interval(wins, tasks):
    assert success_interval(wins / tasks, tasks) == pytest.approx(binomtest(wins, tasks).proportion_ci(method="wilson"))


def test_the_measures_are_those_of_the_runs_own_metrics(workspace):
    stages = [{"env": env, "name": f"s{number}"} for number, env in enumerate(["alfworld", "webshop", "webshop"])]
    for name in "ab":
        write_run(workspace.root, name, (NONE, NONE), (HALF, NONE), (ALL, HALF), (NONE, ALL), stages=stages)
    comparison = compared(workspace, "a", "b")
    found, summary = by_measure(comparison), comparison.arms[1].runs[0].summary
    assert [found["ACC"].value, found["forgetting"].value] == pytest.approx([summary.acc, summary.forgetting])
    assert [summary.forgetting, found["new-task success"].value] == pytest.approx([1, 0.75])


def test_each_measure_has_its_difference_and_verdict(chains):
    found = by_measure(compared(chains, "forgets", "keeps"))
    assert {name: (round(one.baseline, 9), round(one.value, 9), one.verdict) for name, one in found.items()} == {
        "ACC": (0.5, 0.75, "better"),
        "new-task success": (0.75, 0.75, UNCLEAR),
        "forgetting": (0.5, 0.0, "better"),
        "alfworld": (0.5, 1.0, "better"),
        "webshop": (0.5, 0.5, UNCLEAR),
    }
    # t for 39 degrees of freedom, and a variance of 0.25 / 39.
    assert found["alfworld"].half_width == pytest.approx(2.023 * (0.25 / 39) ** 0.5, rel=0.01)
    assert by_measure(compared(chains, "keeps", "forgets"))["forgetting"].verdict == "worse"


@pytest.mark.parametrize(
    ("wins", "verdict"),
    [("1" * 28 + "0" * 12, "better"), ("0" * 12 + "1" * 28, UNCLEAR), ("1" * 24 + "0" * 16, UNCLEAR)],
)
def test_the_same_gain_is_clear_only_where_the_tasks_agree(workspace, wins, verdict):
    write_run(workspace.root, "a", [NONE], ["1" * 20 + "0" * 20])
    write_run(workspace.root, "b", [NONE], [wins])
    assert [one.verdict for one in compared(workspace, "a", "b").differences] == [verdict]


def test_three_tasks_prove_nothing_alone_or_in_a_mean_with_many(workspace):
    write_run(workspace.root, "a", (NONE, "000"), (HALF, "000"), (HALF, "000"))
    write_run(workspace.root, "b", (NONE, "000"), (HALF, "000"), (HALF, "111"))
    found = by_measure(compared(workspace, "a", "b"))
    assert (found["webshop"].verdict, found["webshop"].interval, found["ACC"].verdict) == (UNCLEAR, (-1, 1), UNCLEAR)


@pytest.mark.parametrize(("ends", "verdict"), [((ALL, ALL, ALL), "better"), ((ALL, ALL, NONE), UNCLEAR)])
def test_seeds_that_disagree_leave_no_clear_difference(workspace, ends, verdict):
    for seed, end in enumerate(ends):
        write_run(workspace.root, f"a{seed}", [NONE], [NONE], seed=seed)
        write_run(workspace.root, f"b{seed}", [NONE], [end], seed=seed)
    comparison = compared(workspace, "a=a0,a1,a2", "b=b2,b0,b1")
    assert [(one.arm, one.seeds, one.verdict) for one in comparison.differences] == [("b", 3, verdict)]
    assert comparison.notes == []
    assert "seeds that both have: 1, 2" in compared(workspace, "a=a0,a1,a2", "b=b1,b2").notes[0]
    write_run(workspace.root, "b2", [NONE], [ALL], seed=2, method={"supervision": {"delta": 0.5}})
    with pytest.raises(RatchetError, match=r"differ in stages\.0\.method\.supervision\.delta"):
        compared(workspace, "a=a0,a1,a2", "b=b1,b2")


@pytest.mark.parametrize(
    ("wins", "other", "reason"),
    [
        (HALF, {"first_task": 1}, "their ids differ"),
        ("10", {}, "40 against 2"),
        (HALF, {"data": "other"}, "the data's files differ"),
        (HALF, {"origin": "official"}, "sample data against official"),
        (HALF, {"evaluation": {"split": "validation"}}, "test against validation"),
    ],
)
def test_runs_on_different_tasks_are_not_paired(workspace, wins, other, reason):
    write_run(workspace.root, "a", [HALF], [HALF])
    write_run(workspace.root, "b", [wins], [wins], **other)
    with pytest.raises(RatchetError, match=f"different alfworld tasks: {reason}"):
        compared(workspace, "a", "b")


def test_a_task_that_a_fault_took_is_left_out_of_both_and_other_conditions_are_named(workspace):
    write_run(workspace.root, "a", ["0000"], ["1100"])
    write_run(workspace.root, "b", ["0000"], ["-100"], envs={"alfworld": {"max_turns": 5}})
    comparison = compared(workspace, "a", "b")
    assert [(one.change, one.tasks) for one in comparison.differences] == [(0, 3)]
    assert comparison.notes[0].startswith("1 of the alfworld tasks are left out")
    assert comparison.notes[1] == "a and b differ in envs.alfworld.max_turns."


def test_runs_with_other_stages_are_compared_on_what_means_the_same(chains):
    write_run(chains.root, "alone", [NONE], [ALL])
    write_run(chains.root, "mixed", (NONE, NONE), (ALL, ALL), stages=[{"env": ["alfworld", "webshop"]}])
    assert list(by_measure(compared(chains, "forgets", "alone"))) == ["alfworld"]
    comparison = compared(chains, "forgets", "mixed")
    assert list(by_measure(comparison)) == ["ACC", "new-task success", "alfworld", "webshop"]
    assert [(run.cost.episodes, run.cost.expert_tokens) for arm in comparison.arms for run in arm.runs] == [
        (40, 28),
        (20, 28),
    ]


def test_every_format_has_the_same_figures_and_keeps_names_as_text(chains):
    name = "=a_b|<i>&%[x]"
    (chains.root / "runs/keeps").rename(chains.root / "runs" / name)
    comparison = compared(chains, "forgets", name)
    acc = next(csv.DictReader(io.StringIO(as_csv(comparison))))
    assert (acc["run"], acc["measure"], acc["difference"], acc["seconds"]) == (f"'{name}", "ACC", "0.250000", "120.0")
    interval = f"{100 * float(acc['low']):+.1f} to {100 * float(acc['high']):+.1f}"
    markdown, latex, page = as_markdown(comparison), as_latex(comparison), as_html(comparison)
    assert f"| ACC | 50.0 | 75.0 | +25.0 | {interval} | better |" in markdown
    assert r"| =a\_b\|\<i\>\&%\[x\] | 40 | 28 | 0:02:00 |" in markdown
    assert rf"ACC & 50.0 & 75.0 & +25.0 & {interval} & better \\" in latex
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\&\%{[}x] & 40" in latex
    assert "$-$50.0" in latex
    assert (interval in page, UNCLEAR in page, "<i>" in page) == (True, True, False)


def test_one_seed_gives_no_advice_on_seeds(chains):
    comparison = compared(chains, "forgets", "keeps")
    acc = json.loads(as_json(comparison))["differences"][0]
    assert (acc["measure"], acc["difference"], acc["seeds_needed"], acc["too_few_tasks"]) == ("ACC", 0.25, None, None)
    assert ("Seeds needed" in as_markdown(comparison), "two seeds or more" in comparison.notes[0]) == (False, True)


def test_the_command_says_how_many_seeds_a_named_difference_needs(workspace, monkeypatch, capsys):
    for seed in range(3):
        write_run(workspace.root, f"a{seed}", [NONE], [NONE], seed=seed)
        write_run(workspace.root, f"b{seed}", [NONE], [("1" * (14 + 6 * seed)).ljust(40, "0")], seed=seed)
    monkeypatch.chdir(workspace.root)

    def advice(**size):
        compare_runs(["a=a0,a1,a2", "b=b0,b1,b2"], None, "terminal", [file := workspace.root / "out.json"], **size)
        printed = re.search(r"(?s)show a (\S+)-point.*?alfworld +(\w[\w ]*?) *\n", capsys.readouterr().out)
        [written] = json.loads(file.read_text())["differences"]
        return *printed.groups(), written["seeds_needed"], written["too_few_tasks"]

    assert advice() == ("5", "too few tasks", None, True)
    size, printed, written, too_few = advice(detect=30)
    assert (size, int(printed), too_few) == ("30", written, False)
    assert written > advice(detect=60)[2] >= 3


def test_the_command_prints_and_writes(chains, monkeypatch, capsys):
    monkeypatch.chdir(chains.root)
    compare_runs(["keeps", "runs/forgets"], "runs/forgets", "terminal", [chains.root / "out/a.MD"])
    assert re.search(r"webshop +50.0 +50.0 +\+0.0 .* no clear", capsys.readouterr().out)
    assert (chains.root / "out/a.MD").read_text().startswith("**keeps against runs/forgets")


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["forgets", "keps"], {}, "Did you mean keeps?"),
        (["forgets", "~nobody-at-all"], {}, "There is no run"),
        (["forgets"], {}, "needs two runs"),
        (["forgets", "forgets"], {}, "named twice"),
        (["forgets", "b=forgets,keeps"], {}, "the same seed"),
        (["forgets", "keeps"], {"baseline": "keep"}, "Did you mean keeps?"),
        (["forgets", "keeps"], {"printed": "tex"}, "Did you mean latex?"),
        (["forgets", "keeps"], {"detect": 0}, "--detect is in percentage points"),
        (["forgets", "keeps"], {"detect": float("nan")}, "--detect is in percentage points"),
    ],
)
def test_bad_input_is_named(chains, monkeypatch, names, options, message):
    monkeypatch.chdir(chains.root)
    with pytest.raises(RatchetError, match=message):
        compare_runs(names, **{"baseline": None, "printed": "terminal", "files": []} | options)


def test_a_run_that_is_being_extended_has_not_finished(chains):
    write_history(chains.root / "runs/keeps/webshop", [STEP])
    with pytest.raises(RatchetError, match="'keeps' has not finished"):
        compared(chains, "forgets", "keeps")
