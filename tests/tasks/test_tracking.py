import json
import socket
from contextlib import suppress
from contextvars import copy_context

import pytest
from mlflow import MlflowClient

from ratchet.common.errors import OutageError, RatchetError
from ratchet.tasks.orchestration.pages import FlowPage, find_flow_page
from ratchet.tasks.tracking.tracker import Tracker
from ratchet.tasks.tracking.views import runs_page
from tests.helpers import make_workspace, serving


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("tracking") / "50% of a? space")
    return Tracker(workspace), workspace


def client_of(tracker):
    return MlflowClient(tracker.uri)


def test_the_database_lies_in_the_workspace_whatever_its_path_holds(tracking):
    assert (tracking[1].private / "mlflow.db").is_file()


def test_awkward_names_and_long_values_are_logged(tracking):
    with tracking[0].run("it's mine", "one").active({"envs": {"my env (v2)": {"note": "x" * 7000}}}) as run:
        run.log_rows({0: {"pass@1": 0.5, "success/my env (v2)": 0.25, "success/gem:game/../a.": 1}})
    data = client_of(tracking[0]).get_run(run.id).data
    assert data.metrics["pass_at_1"] == 0.5
    assert sorted(data.metrics.values()) == [0.25, 0.5, 1]
    assert data.params == {"envs.my env _v2_.note": "x" * 6000}


def test_a_resumed_run_is_the_same_run_and_has_each_step_once(tracking):
    tracker, history = tracking[0], [{"success": step / 2000} for step in range(1200)]
    with pytest.raises(KeyboardInterrupt), tracker.run("r", "two").child("stage", "key").active({"a": 1}) as first:
        first.log_history(history[:7], final=True)
        raise KeyboardInterrupt
    assert client_of(tracker).get_run(first.id).info.status == "KILLED"

    with tracker.run("r", "two").child("stage", "key").active({"a": 2}) as second:
        second.log_history(history[:5], final=True)
        second.log_history(history, final=True)

    assert second.id == first.id
    assert sorted(metric.step for metric in client_of(tracker).get_metric_history(first.id, "success")) == [
        *range(1200)
    ]
    assert client_of(tracker).get_run(first.id).info.status == "FINISHED"


def test_a_finished_run_keeps_its_end_until_it_or_a_run_below_it_has_something_new(tracking):
    tracker, client = tracking[0], client_of(tracking[0])

    def ends(*steps, stop=None):
        with (
            suppress(KeyboardInterrupt),
            tracker.run("s", "three", "sweep").active({}) as sweep,
            tracker.run("t", "four", "trial", sweep.id).active({}) as trial,
        ):
            stages = [trial.child("stage", str(number)) for number in range(len(steps))]
            for stage, count in zip(stages, steps, strict=True):
                with stage.active({}):
                    stage.log_history([{"success": 0.5}] * count, final=True)
            trial.log_rows({0: {"acc": 0.5}})
            if stop:
                raise stop
        runs = [client.get_run(run.id).info for run in (sweep, trial, *stages)]
        assert {run.status for run in runs} == {"FINISHED"}
        return [run.end_time for run in runs]

    first = ends(2)
    assert ends(2) == ends(2, stop=KeyboardInterrupt) == first
    added = ends(2, 2)
    assert [now == before for now, before in zip(added, first, strict=False)] == [False, False, True]
    assert [now == before for now, before in zip(ends(2, 3), added, strict=True)] == [False, False, True, False]


def test_a_run_links_to_its_latest_flow_run_and_keeps_the_users_description(tracking):
    def resumed(address):
        find_flow_page.set(lambda: FlowPage(address, lambda *link: links.append(link)))
        with suppress(KeyboardInterrupt), tracker.run("r", "five").active({}) as run:
            raise KeyboardInterrupt
        return run.id, tracker.client.get_run(run.id).data.tags["mlflow.note.content"]

    tracker, links, context = tracking[0], [], copy_context()
    run_id, _ = context.run(resumed, "first")
    assert context.run(resumed, "second") == (run_id, "[This run in Prefect](second)")
    tracker.client.set_tag(run_id, "mlflow.note.content", "Mine.")
    assert context.run(resumed, "third") == (run_id, "Mine.")
    assert links[0][1].startswith(f"http://127.0.0.1:5000/#/experiments/{tracker.experiment}/runs/{run_id}")


def test_an_earlier_releases_view_gains_the_new_columns_and_a_users_is_kept(tracking):
    tracker, tag = tracking[0], "mlflow.sharedViewState.ratchet-runs"

    def saved_over(state):
        tracker.client.set_experiment_tag(tracker.experiment, tag, json.dumps({"name": "Ratchet runs", "state": state}))
        runs_page(tracker)
        return json.loads(tracker.client.get_experiment(tracker.experiment).tags[tag])["state"]

    assert "tags.`delta`" in saved_over('{"selectedColumns": ["tags.`kind`"]}')
    for own in ('{"selectedColumns": [], "orderByAsc": true}', "deflate;eJyrVgAAAXUA"):
        assert saved_over(own) == own


def test_a_server_that_does_not_answer_is_reported(workspace, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        with pytest.raises(RatchetError, match="MLFLOW_TRACKING_URI names does not answer"):
            Tracker(workspace)


def test_a_proxy_whose_server_is_down_is_an_outage_and_not_a_mistake(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with serving(lambda request: (503, {}, b"")) as (url, _), pytest.raises(OutageError):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        Tracker(workspace)
