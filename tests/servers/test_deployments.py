"""Scheduled runs on a real Prefect server and worker, with MLflow on Postgres and artifacts in S3."""

import shutil
import uuid
from datetime import UTC, datetime, timedelta

import boto3
import httpx
import pytest
from mlflow import MlflowClient
from prefect.client.orchestration import SyncPrefectClient

from ratchet.config.layers import read_layer
from ratchet.tasks.orchestration.repeated_runs import earlier_twin
from tests.helpers import DOORS, DOORS_PARAMS, dvc, ratchet, tracked_runs
from tests.services import eventually

pytestmark = pytest.mark.slow
SKILLS = """
method:
  skills: {kind: static, bank: bank.json}
sweep: {trials: 1}
"""
BANK = (
    '{"general_skills": [{"skill_id": "a", "title": "Read", "principle": "Read the note.", "when_to_apply": "First."}]}'
)


@pytest.fixture(scope="module")
def deployments(home, servers, prefect):
    (home.root / "bank.json").write_text(BANK)
    (home.root / "params.yaml").write_text(
        DOORS_PARAMS.replace("steps: 4", "steps: 25, learning_rate: 2.0e-3") + SKILLS
    )
    dvc("remote", "add", "--default", "s3", "s3://ratchet/dvc", cwd=home.root)
    # In half a year's time, so that no test meets the real schedule, whatever the hour.
    file = home.root / "prefect.yaml"
    month = (datetime.now(UTC).month + 5) % 12 + 1
    file.write_text(file.read_text().replace('* * *"', f'* {month} *"').replace('* * 6"', f'* {month} 6"'))
    assert ratchet("deploy", cwd=home.root, env=servers).stdout.count("Deployed") == 5
    return {one["name"]: one for one in prefect("/deployments/filter")}


@pytest.fixture(scope="module")
def finished(prefect, deployments):
    """Waits for the deployment's next run to end well. It is started by a schedule, or else by hand."""

    def wait(name, scheduled=False):
        deployment = deployments[name]["id"]
        if scheduled:
            soon = datetime.now(UTC) + timedelta(seconds=20)
            schedule = {"interval": 365 * 86400, "anchor_date": soon.isoformat()}
            prefect(f"/deployments/{deployment}/schedules", [{"schedule": schedule}])
            wanted = {"deployment_id": {"any_": [deployment]}}
        else:
            wanted = {"id": {"any_": [prefect(f"/deployments/{deployment}/create_flow_run")["id"]]}}
        ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        [run] = eventually(lambda: prefect("/flow_runs/filter", {"flow_runs": wanted | ended}))
        assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", scheduled), run["state"]["message"]
        return run

    return wait


@pytest.fixture(scope="module")
def chain(finished):
    return finished("chain", scheduled=True)


def test_four_deployments_are_scheduled_on_the_gpu_pool_and_one_waits_on_the_clusters(deployments):
    found = {
        name: (one["work_pool_name"], [s["active"] for s in one["schedules"]]) for name, one in deployments.items()
    }
    assert found.pop("cluster") == ("ratchet-cluster", [])
    assert found == dict.fromkeys(("chain", "learn", "sweep", "champion"), ("ratchet-gpu", [True]))


def test_a_deployed_run_holds_no_lease_that_a_restart_of_the_server_could_lose(chain, deployments, servers):
    assert [one["global_concurrency_limit"] for one in deployments.values()] == [None] * 5
    address = f"{servers['PREFECT_API_URL']}/flow_run_states/"
    states = httpx.get(address, params={"flow_run_id": chain["id"]}, trust_env=False).json()
    assert {state["state_details"]["deployment_concurrency_lease_id"] for state in states} == {None}


def test_only_an_earlier_live_run_of_the_same_work_stands_in_a_runs_way(deployments, servers, prefect):
    def running(name):
        body = {"parameters": {"name": name}, "state": {"type": "RUNNING"}}
        return client.read_flow_run(prefect(f"/deployments/{deployments['cluster']['id']}/create_flow_run", body)["id"])

    with SyncPrefectClient(servers["PREFECT_API_URL"]) as client:
        silent, since = running("a"), datetime.now(UTC)
        first, second, other = running("a"), running("a"), running("b")
        assert [earlier_twin(client, run, since) for run in (silent, first, other)] == [None] * 3
        assert earlier_twin(client, second, since).id == first.id

        heartbeat = {
            "id": str(uuid.uuid4()),
            "event": "prefect.flow-run.heartbeat",
            "occurred": datetime.now(UTC).isoformat(),
            "resource": {"prefect.resource.id": f"prefect.flow-run.{silent.id}"},
        }
        client.request("POST", "/events", json=[heartbeat])
        assert eventually(lambda: earlier_twin(client, first, since), 60).id == silent.id
        for run in (silent, first, second, other):
            client.delete_flow_run(run.id)


def test_a_scheduled_run_trains_registers_and_publishes(chain, home, servers, prefect, monkeypatch):
    wanted = {"flow_run_id": {"any_": [chain["id"]]}, "type": {"any_": ["table"]}}
    [table] = prefect("/artifacts/filter", {"artifacts": wanted})
    assert (table["type"], "after ColourDoors" in table["data"]) == ("table", True)
    for name, value in servers.items():
        monkeypatch.setenv(name, value)
    client = MlflowClient(servers["MLFLOW_TRACKING_URI"], servers["MLFLOW_TRACKING_URI"])
    [stage] = tracked_runs(client, "stage")
    assert client.get_model_version_by_alias("ratchet", "champion").run_id == stage.info.run_id
    assert len(client.get_metric_history(stage.info.run_id, "trigger_rate")) == 25
    assert client.search_traces(locations=[stage.info.experiment_id], run_id=stage.info.run_id)
    assert not (home.private / "mlflow.db").exists()

    pages = boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket="ratchet")
    keys = {found["Key"] for page in pages for found in page["Contents"]}
    assert any(f"{stage.info.run_id}/artifacts/agent-" in key and key.endswith("/skills.json") for key in keys)
    for kind, tag in (("demonstrations", "dvc.demonstrations"), ("skills", "dvc.bank")):
        [pointer] = home.root.glob(f"data/published/{kind}/*.dvc")
        md5 = read_layer(pointer)["outs"][0]["md5"]
        assert (stage.data.tags[tag], f"dvc/files/md5/{md5[:2]}/{md5[2:]}" in keys) == (md5, True)


def test_only_changed_inputs_train_again(chain, finished, home, prefect):
    def training(run):
        [stage] = prefect("/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [run["id"]]}}})
        wanted = {"flow_run_id": {"any_": [stage["id"]]}, "state": {"type": {"any_": ["COMPLETED"]}}}
        # Tasks reach the server a little after they end, and a stage is registered after it is trained.
        eventually(lambda: prefect("/task_runs/filter", {"task_runs": wanted | {"name": {"like_": "register "}}}), 60)
        trained = prefect("/task_runs/filter", {"task_runs": wanted | {"name": {"like_": "train "}}})
        return [task["state_name"] for task in trained]

    assert (training(chain), training(finished("chain"))) == (["Completed"], [])
    (home.root / "bank.json").write_text(BANK.replace("the note", "it"))
    changed = finished("chain")
    assert training(changed) == ["Completed"]
    wanted = {"flow_run_id": {"any_": [changed["id"]]}, "name": {"like_": "build base"}}
    assert [task["state_name"] for task in prefect("/task_runs/filter", {"task_runs": wanted})] == ["Cached"]


def test_prefects_page_shows_the_edges_of_the_graph(chain, servers, prefect):
    def edges(run):
        address = f"{servers['PREFECT_API_URL']}/flow_runs/{run['id']}/graph-v2"
        nodes = dict(httpx.get(address, trust_env=False).json()["nodes"])
        return {(nodes[parent["id"]]["label"], node["label"]) for node in nodes.values() for parent in node["parents"]}

    [stage] = prefect("/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [chain["id"]]}}})
    demonstrate, subflow = f"demonstrate {DOORS}", f"ratchet-stage / {stage['name']}"
    assert eventually(lambda: (subflow, "publish") in edges(chain), 60), edges(chain)
    assert edges(chain) == {
        *((demonstrate, later) for later in ("check", "build base", subflow)),
        *(("check", later) for later in ("build base", subflow)),
        *(("build base", later) for later in (f"evaluate base on {DOORS}", subflow)),
        (subflow, "publish"),
    }
    later = (f"evaluate ColourDoors on {DOORS}", f"validate ColourDoors on {DOORS}", "register ColourDoors")
    assert edges(stage) == {("train ColourDoors", one) for one in later}


def test_the_sweep_and_the_champion_complete_on_a_worker_with_an_empty_store(chain, finished, home, servers):
    shutil.rmtree(home.store.root)
    finished("champion")
    finished("sweep")
    client = MlflowClient(servers["MLFLOW_TRACKING_URI"])
    assert tracked_runs(client, "champion")[0].data.tags["fallen"] == "none"
    assert [run.data.tags["outcome"] for run in tracked_runs(client, "trial")] == ["complete"]
