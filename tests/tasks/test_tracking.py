import socket

import pytest
from mlflow import MlflowClient

from ratchet.common.errors import OutageError, RatchetError
from ratchet.tasks.tracking.tracker import Tracker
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
