import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import resolve
from ratchet.results.report import render_report
from ratchet.results.report_curves import curves
from ratchet.results.retention import retention_metrics
from ratchet.results.run_folder import open_run
from ratchet.results.summary import Summary
from ratchet.training.evaluation import Evaluation, Outcome
from ratchet.training.metrics import TIME_PARTS

MATRIX = [[0.1, 0.2, 0.0], [0.6, 0.3, 0.1], [0.7, 0.8, 0.2], [0.4, 0.7, 0.5]]


def test_the_four_metrics():
    # BWT: (−0.2 − 0.1) / 2. FWT: (0.1 + 0.2) / 2. Forgetting: (0.3 + 0.1) / 2, since the first column peaked in row 2.
    expected = {"acc": 1.6 / 3, "bwt": -0.15, "fwt": 0.15, "forgetting": 0.2}
    assert retention_metrics(MATRIX, [[0], [1], [2]]) == pytest.approx(expected)


def test_one_stage_has_no_transfer_and_probes_count_for_nothing():
    assert retention_metrics(MATRIX[:2], [[0]]) == {"acc": 0.6, "bwt": None, "fwt": None, "forgetting": None}


def test_an_environment_that_is_visited_twice():
    expected = {"acc": 0.55, "bwt": -0.1, "fwt": 0.1, "forgetting": 0.1}
    assert retention_metrics(MATRIX, [[0], [1], [0]]) == pytest.approx(expected)


def evaluation(*wins):
    outcomes = [Outcome(task="t", type="<i>", subset="seen", success=won, score=won, actions=[]) for won in wins]
    return Evaluation(outcomes=outcomes, lost=0)


def test_the_report_shows_the_matrix_and_keeps_names_as_text(tmp_path):
    config = resolve({"stages": [{"env": "alfworld", "name": "<b>one"}]}, tmp_path)
    matrix = [[evaluation(True, False, False)], [evaluation(True, True, False)]]
    summary = Summary.of("<script>", config, {"alfworld": "sample"}, matrix)
    assert summary.breakdown[1][0]["seen/<i>"] == {"success": 2 / 3, "episodes": 3}

    page = render_report(summary, {"<b>one": [{"success": 0.5, "lambda": 1.0}]})

    assert all(
        shown in page for shown in (">33.3<", ">66.7<", "sample data, 3 episodes", "–", "&lt;b&gt;one", "<polyline")
    )
    assert not any(markup in page for markup in ("<script>", "<b>one", "<i>", "://"))
    assert 'id="time"' not in page
    timed = render_report(summary, {"<b>one": [dict.fromkeys(TIME_PARTS.values(), 1.0) | {"speed/decode_seconds": 5}]})
    assert all(shown in timed for shown in ("10.00 s a step", "decode 5.00 s", "width: 50.00%", "idle 1.00 s"))


def test_a_curve_spans_the_chart():
    [curve] = curves([{"lambda": 1.0}, {"lambda": 0.5}, {"lambda": 0.0}])
    assert curve.points.split()[1:] == ["0.0,0.0", "150.0,70.0", "300.0,140.0"]


def test_a_name_belongs_to_one_configuration_and_one_process(workspace):
    with open_run(workspace, "first", {"train": {"steps": 1}}) as folder, pytest.raises(RatchetError, match="Another"):
        open_run(workspace, "first", {"train": {"steps": 1}}).__enter__()
    with open_run(workspace, "first", {"train": {"steps": 1}}) as again:
        assert again == folder
    with (
        pytest.raises(RatchetError, match=r"train\.steps: was 1, now 2"),
        open_run(workspace, "first", {"train": {"steps": 2}}),
    ):
        pass


@pytest.mark.parametrize("name", ["", "..", "a/b", "../out"])
def test_a_name_cannot_leave_the_runs_folder(workspace, name):
    with pytest.raises(RatchetError, match="Bad run name"), open_run(workspace, name, {}):
        pass
