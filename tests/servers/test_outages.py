"""MLflow and S3 go away in the middle of a run. The servers are real, and a relay in front of each is cut."""

import json
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from select import select
from urllib.parse import urlsplit

import pytest
from mlflow import MlflowClient

from ratchet.common.errors import OutageError
from ratchet.tasks.sharing.shared_store import SharedStore
from ratchet.tasks.tracking import outbox
from tests.helpers import DOORS, Noted, door_stages, run_plainly

pytestmark = pytest.mark.slow


@contextmanager
def relay(url, cut):
    """While the event `cut` is set, it drops every connection."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server:
                other = {server: self.request, self.request: server}
                while (end := select(other, [], [])[0][0]) and (data := end.recv(2**16)) and not cut.is_set():
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


@pytest.fixture
def cut(servers, monkeypatch, tmp_path):
    own = {"MLFLOW_EXPERIMENT_NAME": tmp_path.name, "RATCHET_STORE_URL": f"s3://ratchet/{tmp_path.name}"}
    own |= {"AWS_MAX_ATTEMPTS": "1", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.2)
    with ExitStack() as relays:
        cut = threading.Event()
        for name in ("MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL"):
            own[name] = relays.enter_context(relay(servers[name], cut))
        for name, value in ({name: servers[name] for name in servers if name.startswith("AWS_")} | own).items():
            monkeypatch.setenv(name, value)
        yield cut


class Outage(Noted):
    """Begins in the first stage. If it is `short`, it ends once the run has nothing left to do but wait."""

    def __init__(self, cut, short):
        super().__init__()
        self._cut, self._short, self.steps_while_away = cut, short, 0

    def update(self, done, note):
        self.steps_while_away += self._cut.is_set()
        if (self.trained(), done) == (["a"], 2):
            self._cut.set()

    def say(self, message):
        super().say(message)
        if self._short and message.startswith("Waiting up to"):
            self._cut.clear()


@pytest.mark.parametrize("short", [True, False], ids=["short", "outlasting"])
def test_training_goes_on_and_the_records_arrive_later(workspace, servers, cut, monkeypatch, tmp_path, short):
    small = ("train={tasks: 2, checkpoint_every: 1}", f"envs={json.dumps({DOORS: {'evaluation_tasks': 2}})}")
    settings, outage = (door_stages("a", "b"), *small, f"registry.name={tmp_path.name}"), Outage(cut, short)
    if short:
        run = run_plainly(workspace, *settings, name="n", progress=outage)
    else:
        monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0.5)
        with pytest.raises(OutageError, match="same command sends what is missing"):
            run_plainly(workspace, *settings, name="n", progress=outage)
        assert (workspace.root / "runs" / "n" / "report.html").is_file()
        cut.clear()
        run = run_plainly(workspace, *settings, name="n", progress=(again := Noted()))
        assert again.steps == []

    assert outage.steps_while_away == 6
    assert {line.partition(" is away")[0] for line in outage.said} >= {"MLflow", "The shared store"}
    client = MlflowClient(servers["MLFLOW_TRACKING_URI"], servers["MLFLOW_TRACKING_URI"])
    runs = client.search_runs([client.get_run(run.tracked.id).info.experiment_id])
    names = ("n", "n/a", "n/b")
    assert sorted((one.info.run_name, one.info.status) for one in runs) == [(name, "FINISHED") for name in names]
    for stage in (one.info.run_id for one in runs if one.info.run_name != "n"):
        assert sorted(metric.step for metric in client.get_metric_history(stage, "reward")) == [0, 1, 2, 3]
    assert "report.html" in [file.path for file in client.list_artifacts(run.tracked.id)]
    assert len(client.search_model_versions(f"name = '{tmp_path.name}'")) == 2
    store, keys = SharedStore.named(), [result.name for result in workspace.store.root.glob("[!.]*")]
    assert {stage.key(run.results) for stage in run.graph.stages} < {*keys}
    assert {(store.has(f"results/{key}"), store.has(f"resume/{key}")) for key in keys} == {(True, False)}
