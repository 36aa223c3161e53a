"""One deployed run on the real servers, which is cancelled while it trains."""

import httpx
import pytest
from mlflow import MlflowClient

from tests.helpers import make_workspace
from tests.services import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def prefect(servers):
    with httpx.Client(base_url=servers["PREFECT_API_URL"], timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def cancelled(servers, prefect, tmp_path_factory):
    """The flow run and its stage's, each with its twin in MLflow. They leave nothing that another test would find."""
    root = make_workspace(tmp_path_factory.mktemp("cancelled") / "workspace").root
    client, own = MlflowClient(servers["MLFLOW_TRACKING_URI"]), {"MLFLOW_EXPERIMENT_NAME": "cancelled"}
    experiment = client.create_experiment("cancelled")
    deployment = {
        "name": "cancelled",
        "flow_id": prefect.post("/flows/", json={"name": "ratchet-continual"}).json()["id"],
        "entrypoint": "ratchet.flows.continual.continual",
        "path": str(root),
        "pull_steps": [{"prefect.deployments.steps.set_working_directory": {"directory": str(root)}}],
        "parameters": {"name": "long", "settings": ["train.steps=50000", "publish.enabled=false"]},
        "work_pool_name": "ratchet-gpu",
        "job_variables": {"env": own | {"RATCHET_STORE_URL": "s3://ratchet/cancelled"}},
    }
    address = f"/deployments/{prefect.post('/deployments/', json=deployment).raise_for_status().json()['id']}"
    run = prefect.post(f"{address}/create_flow_run", json={}).json()["id"]
    eventually(lambda: client.search_runs([experiment], "metrics.steps_done > 1"), 300)
    prefect.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
    eventually(lambda: prefect.get(f"/flow_runs/{run}").json()["state_type"] != "CANCELLING", 120)
    [stage] = prefect.post("/flow_runs/filter", json={"flow_runs": {"parent_flow_run_id": {"any_": [run]}}}).json()
    tracked = {one.info.run_name: one for one in client.search_runs([experiment])}
    yield {run: tracked["long"], stage["id"]: tracked[stage["name"]]}
    for flow_run in (stage["id"], run):
        prefect.delete(f"/flow_runs/{flow_run}")
    prefect.delete(address)


def test_a_cancelled_run_its_stage_and_its_task_never_crash(cancelled, prefect):
    for run, tracked in cancelled.items():
        states = [state["type"] for state in prefect.get("/flow_run_states/", params={"flow_run_id": run}).json()]
        assert ("CRASHED" in states, "CANCELLED" in states, tracked.info.status) == (False, True, "KILLED")
    wanted = {"flow_run_id": {"any_": [*cancelled]}, "name": {"like_": "train "}}
    wanted |= {"state": {"type": {"any_": ["CANCELLED", "CRASHED"]}}}
    [task] = eventually(lambda: prefect.post("/task_runs/filter", json={"task_runs": wanted}).json(), 60)
    assert task["state_type"] == "CANCELLED"


def test_the_runs_of_prefect_and_mlflow_link_to_each_other(cancelled, prefect, servers):
    assert [tracked.info.run_name for tracked in cancelled.values()] == ["long", "long/ColourDoors"]
    for run, tracked in cancelled.items():
        [link] = prefect.post("/artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [run]}}}).json()
        page = f"{servers['MLFLOW_TRACKING_URI']}/#/experiments/{tracked.info.experiment_id}/runs/{tracked.info.run_id}"
        assert link["data"] == f"[{tracked.info.run_name} in MLflow]({page}?workflowType=machine_learning)"
        pages = servers["PREFECT_API_URL"].removesuffix("/api")
        assert tracked.data.tags["prefect.flow_run"] == f"{pages}/runs/flow-run/{run}"
        assert tracked.data.tags["mlflow.note.content"].endswith(f"]({pages}/runs/flow-run/{run})")
